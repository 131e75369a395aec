"""report.html: a self-contained page that makes no network request."""

from .page import Report

__all__ = ["Report"]

"""Single-cell expression matrices: units, normalization, projection and batches."""

import gc
import hashlib
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from disen.datasets import fetch_planetoid, make_factor_graph, planetoid


@pytest.fixture
def server(monkeypatch):
    """Serve `files`, and inject `fault` into the response for the graph file."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.request_count += 1
            body = httpd.files[self.path.lstrip("/")]
            fault = httpd.fault if self.path.endswith(".graph") else None
            self.send_response(503 if fault == "status" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(
                {"truncated": body[:-3], "corrupted": body[::-1]}.get(fault, body)
            )

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.request_count, httpd.fault = 0, None
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def serve_fake_files(server, monkeypatch, content=b"some bytes"):
    server.files = {f"ind.cora.{suffix}": content for suffix in planetoid.FILE_SUFFIXES}
    digests = dict.fromkeys(server.files, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(planetoid, "_load_checksums", lambda: digests)


# pooch does not close a failed response.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("status", "503"),
        ("truncated", "IncompleteRead"),
        ("corrupted", "checksum mismatch"),
    ],
)
def test_failed_download_reports_cause_and_leaves_no_files(
    server, monkeypatch, tmp_path, fault, cause
):
    serve_fake_files(server, monkeypatch)
    server.fault = fault
    with pytest.raises(OSError, match=f"Could not download .*ind.cora.graph.*{cause}"):
        fetch_planetoid("cora", data_home=tmp_path, url=server.url)
    gc.collect()
    assert server.request_count > 1 and not list(tmp_path.iterdir())


def test_unpickler_rejects_unknown_globals(server, monkeypatch, tmp_path):
    serve_fake_files(server, monkeypatch, pickle.dumps(print))
    with pytest.raises(pickle.UnpicklingError, match=r"Forbidden global.* builtins\.print"):
        fetch_planetoid("cora", data_home=tmp_path, url=server.url)


def test_download_is_cached_and_verified_on_load(server, tmp_path, data_directory):
    server.files = {
        path.name: path.read_bytes() for path in data_directory.glob("planetoid/*cora*")
    }
    for _ in range(2):
        assert fetch_planetoid("Cora", data_home=tmp_path, url=server.url).X.shape == (
            2708,
            1433,
        )
    assert server.request_count == len(planetoid.FILE_SUFFIXES)
    (tmp_path / "ind.cora.y").write_bytes(b"")
    with pytest.raises(OSError, match=r"ind\.cora\.y has a checksum mismatch"):
        fetch_planetoid("cora", data_home=tmp_path, url=server.url)


@pytest.mark.parametrize(
    ("name", "n_edges", "n_train", "n_unlabeled"),
    [("cora", 5278, 140, 0), ("citeseer", 4552, 120, 15), ("pubmed", 44324, 60, 0)],
)
def test_public_splits_match_reference(data_directory, name, n_edges, n_train, n_unlabeled):
    data = fetch_planetoid(name, data_home=data_directory / "planetoid")
    is_labeled = np.array([data.y_train, data.y_val, data.y_test]) >= 0
    assert (
        is_labeled.sum(axis=1).tolist() == [n_train, 500, 1000]
        and is_labeled.sum(axis=0).max() == 1
    )
    assert data.graph.nnz == 2 * n_edges and np.sum(data.y < 0) == n_unlabeled
    with np.load(data_directory / "graphs" / f"{name}.npz") as reference:
        np.testing.assert_array_equal(data.y, reference["labels"])
        np.testing.assert_array_equal(data.X.indices, reference["attr_indices"])


def test_unknown_dataset_name_raises():
    with pytest.raises(ValueError, match="name must be one of"):
        fetch_planetoid("../cora")


def test_factor_graph_too_large_for_memory_raises():
    with pytest.raises(ValueError, match="GiB of memory"):
        make_factor_graph(10_000_000, across=0.5)

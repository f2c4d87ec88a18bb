import asyncio
import threading
import types

import fsspec
import pytest
from orbax.checkpoint._src.path import gcs_utils

from tests.storage.gcs import Bucket


@pytest.fixture(scope="session")
def _server():
    """TensorStore reads its address once in a process."""
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(_server, monkeypatch, tmp_path):
    """An empty gs://bucket, reached by the real gcsfs and TensorStore. Every way to a real cloud is closed."""
    url = f"http://{_server.address}"
    endpoints = {"STORAGE_EMULATOR_HOST": url, "TENSORSTORE_GCS_HTTP_URL": url, "TENSORSTORE_GCS_HTTP_VERSION": "1.1"}
    no_credentials = {"NO_GCE_CHECK": "true", "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none"}
    strays = dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], _server.address)
    strays |= {"https_proxy": url, "no_proxy": "127.0.0.1"}
    for name, value in (endpoints | no_credentials | strays).items():
        monkeypatch.setenv(name, value)
    # The client keeps these for good, so a request that outlives its test still comes here.
    for name, value in {"token": "anon", "endpoint_url": url}.items():
        monkeypatch.setitem(fsspec.config.conf.setdefault("gcs", {}), name, value)
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())  # It asks through gRPC.
    for client in ("_get_storage_client", "_get_storage_control_client"):
        monkeypatch.setattr(gcs_utils, client, lambda: pytest.fail("A real bucket was asked for."))

    # The clients' own retries, without their minutes of waiting.
    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0)))
    retries = {"gcs_request_retries": {"max_retries": 2, "initial_delay": "1ms", "max_delay": "1ms"}}
    kvstore = gcs_utils.get_kvstore_for_gcs
    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", lambda path: kvstore(path) | retries)

    monkeypatch.chdir(tmp_path)
    _server.clear()
    yield _server
    assert not _server.strays
    assert not list(tmp_path.glob("gs:*"))

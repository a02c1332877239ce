import uuid
from types import SimpleNamespace

import pytest
import s3fs

from tests.support.s3 import Proxy, start_s3_server


@pytest.fixture(scope="session")
def s3_port():
    with start_s3_server() as port:
        yield port


@pytest.fixture
def s3(s3_port, tmp_path, monkeypatch):
    """A new bucket. `options` connect through `proxy`; the file system `direct` bypasses it."""
    monkeypatch.setenv("MSDMINE_CACHE_DIR", str(tmp_path / "cache"))
    direct = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{s3_port}", use_listings_cache=False)
    bucket = f"test-{uuid.uuid4().hex}"
    direct.mkdir(bucket)
    with Proxy(s3_port) as proxy:
        options = {"endpoint_url": proxy.url}
        yield SimpleNamespace(url=f"s3://{bucket}", direct=direct, proxy=proxy, options=options)
    direct.rm(bucket, recursive=True)

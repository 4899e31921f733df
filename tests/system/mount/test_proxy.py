"""The proxy itself, since every claim about traffic rests on it."""

import http.client
import os
import time
import urllib.error
import urllib.request

import pytest

from support.faults import Reset, Unavailable
from support.s3 import Bucket, s3_client

DATA = os.urandom(3_000_001)


@pytest.fixture
def proxied(proxy, bucket):
    return Bucket(s3_client(proxy.endpoint()), bucket.name)


def fetch_once(proxied, key):
    """Without boto3's retries."""
    url = proxied.client.generate_presigned_url("get_object", {"Bucket": proxied.name, "Key": key})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def test_passes_signed_requests_and_counts_them(proxy, proxied):
    proxied.put("a b+c", DATA)
    assert proxied.client.head_object(Bucket=proxied.name, Key="a b+c")["ContentLength"] == len(
        DATA
    )
    assert proxied.get("a b+c") == DATA
    assert proxied.keys() == ["a b+c"]
    traffic = proxy.traffic()
    assert (traffic.requests, traffic.uploaded, traffic.fetched_data) == (4, len(DATA), len(DATA))
    assert traffic.fetched > traffic.fetched_data


def test_adds_latency_and_caps_the_rate(proxy, bucket, proxied):
    bucket.put("data", DATA)
    proxy.shape(latency=0.2, rate=10e6)
    start = time.monotonic()
    assert proxied.get("data") == DATA
    assert time.monotonic() - start >= 0.5


def test_injects_faults(proxy, bucket, proxied):
    bucket.put("data", DATA)
    proxy.inject(Unavailable())
    with pytest.raises(urllib.error.HTTPError, match="503"):
        fetch_once(proxied, "data")
    proxy.inject(Reset(after=1_000_000))
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        fetch_once(proxied, "data")
    proxy.inject(None)
    assert fetch_once(proxied, "data") == DATA

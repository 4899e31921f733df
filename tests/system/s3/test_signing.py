"""Signatures on the wire, against those that botocore makes of the same requests."""

import random
import re
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.aws import refusal, serving
from support.mount import run_ckptfs
from support.runs import MB, write
from support.s3 import CREDENTIALS
from support.s3_faults import check_signed_headers
from support.stores import noise
from support.wire import Head

LETTERS = "abXY09 +=%&?#~*'()!$,;:@[]^`{|}<>\"_-é日"
EMPTY = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


def text(chance, letters=LETTERS):
    return "a" + "".join(chance.choices(letters, k=chance.randrange(12))) + "z"


def assert_signed(request, secret):
    """botocore gets the decoded path and query, so the encoding is compared too."""
    assert check_signed_headers(request) is None
    pattern = r"Credential=(.*?)/\d+/(.*?)/s3/aws4_request, SignedHeaders=(.*), Signature=(.*)"
    key, region, names, signature = re.search(pattern, request.get("Authorization")).groups()
    target = urlsplit(request.target)
    again = AWSRequest(
        request.method,
        f"http://{request.get('Host')}{quote(unquote(target.path), safe='/~')}",
        {name: request.get(name) for name in names.split(";")},
        params=dict(parse_qsl(target.query, keep_blank_values=True)),
    )
    again.context["timestamp"] = request.get("X-Amz-Date")
    signer = S3SigV4Auth(Credentials(key, secret), "s3", region)
    to_sign = signer.string_to_sign(again, signer.canonical_request(again))
    assert signature == signer.signature(to_sign, again), request.line


def test_uploads_and_reads_of_random_names(s3_node):
    node, chance = s3_node, random.Random(1)
    files = {f"{text(chance)}/checkpoint-1.pt": noise(n, 1000) for n in range(20)}
    files[f"{text(chance)}/checkpoint-1.pt"] = noise(1, 9 * MB)
    tree = node.mount("--s3-requester-pays", "--s3-storage-class=STANDARD")
    for name, content in files.items():
        write(tree / name, content)
    node.sync()
    reader = node.store.mount(node.store.files.url())
    assert {name: (reader / name).read_bytes() for name in files} == files
    requests = [each.request for each in node.store.proxy.traffic().exchanges]
    assert {each.method for each in requests} >= {"GET", "HEAD", "PUT", "POST"}
    for request in requests:
        assert_signed(request, CREDENTIALS["AWS_SECRET_ACCESS_KEY"])


def test_random_keys_tokens_regions_and_prefixes(source, tmp_path):
    chance, seen = random.Random(2), []

    def answer(request):
        seen.append(Head(request.requestline, list(request.headers.items())))
        return refusal(403, "AccessDenied")

    with serving(answer) as endpoint:
        for _ in range(40):
            secret = text(chance, "abXY09+/=")
            env = {
                "AWS_ACCESS_KEY_ID": text(chance, "ABC012"),
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_SESSION_TOKEN": text(chance, "abXY09+/=   "),
                "AWS_REGION": text(chance, "abc-012"),
            }
            url = f"s3://bucket/{text(chance)}/{text(chance)}"
            place = f"--s3-endpoint={endpoint}/gate", f"--cache-dir={tmp_path}/cache"
            assert run_ckptfs(*place, url, source, env=env).returncode > 0
            assert_signed(seen.pop(), secret)


def test_the_proxy_refuses_an_unsigned_checksum():
    signed = "SignedHeaders=host;x-amz-content-sha256;x-amz-date, Signature=0"
    names = "Host", "X-Amz-Date", "X-Amz-Content-Sha256", "User-Agent"
    request = Head("PUT /a HTTP/1.1", [("Authorization", signed), *((n, "ckptfs") for n in names)])
    assert check_signed_headers(request) is None
    request.set("Content-MD5", "a")
    assert b"403" in check_signed_headers(request)


def test_a_wrong_clock_is_corrected_from_the_store_s(mount):
    refused = []

    def answer(request):
        now = time.time() + 7200
        limits = [time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now + d)) for d in (-900, 900)]
        if limits[0] < request.headers["X-Amz-Date"] < limits[1]:
            return 200, {}, EMPTY
        refused.append(request)
        status, _, body = refusal(403, "RequestTimeTooSkewed")
        return status, {"Date": formatdate(now, usegmt=True)}, body

    with serving(answer) as endpoint:
        tree = mount(f"--s3-endpoint={endpoint}", "s3://bucket", env=CREDENTIALS)
        assert list(tree.path.iterdir()) == []
    assert len(refused) == 1

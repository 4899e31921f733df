"""What only Ceph shows. `scripts/test ceph` names this file."""

import json

from support.mount import run_ckptfs
from support.runs import write


def test_a_key_that_is_confined_to_a_prefix_uploads(mount_s3, bucket, source):
    arn, guest = f"arn:aws:s3:::{bucket.name}", {"AWS": ["arn:aws:iam:::user/guest"]}
    within = {"StringLike": {"s3:prefix": "mine/*"}}
    rights = [
        {"Action": "s3:ListBucket", "Resource": arn, "Condition": within},
        {"Action": ["s3:GetObject", "s3:PutObject"], "Resource": f"{arn}/mine/*"},
    ]
    statements = [{"Effect": "Allow", "Principal": guest, **each} for each in rights]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    url, keys = bucket.url("mine"), {"AWS_ACCESS_KEY_ID": "guest"}
    keys["AWS_SECRET_ACCESS_KEY"] = "guest-secret"
    tree = mount_s3("--writable", f"--upload={url}", source, url, env=keys)
    for content in b"first", b"second":
        write(tree / "run/last.ckpt", content * 200)
        assert run_ckptfs("sync", tree.path).stderr == ""
        assert (mount_s3(url, env=keys) / "run/last.ckpt").read_bytes() == content * 200

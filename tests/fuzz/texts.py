"""The first inputs of the targets that read text."""

import json

CHECKPOINTS = [
    "step_1.pt\nstep_2.pt\nstep_2-v1.pt\nstep_4/model.safetensors\nlast.pt",
    "epoch=1-step=1-val_loss=0.5.ckpt\nepoch=2-step=2-val_loss=1e-2.ckpt\nbest.pt",
    "000001/model.safetensors\n000002/ema.safetensors\n000002/model.safetensors\n3.tmp/x",
    "ep1-ba1-rank0.pt\ncheckpoint_1_2.pt\n02-0.25.keras\nname-000002.safetensors",
]
PATHS = [
    "avg/last-2/bf16/unwrapped/view.json",
    "@avg/best-2/fp16",
    "avg/1..2/model.safetensors",
    "avg/1+2",
    "avg/all",
    "avg/1..2~0123abcd",
    "fp32/best/ema",
    "weights/latest/checkpoint.pt",
    "@index.json",
]

S3_ENTRIES = (
    "<Contents><Key>p/a+%C3%A9&amp;</Key><LastModified>2025-01-01T00:00:00.250Z</LastModified>"
    "<ETag>&quot;x-2&quot;</ETag><Size>5000000000</Size></Contents>"
    "<CommonPrefixes><Prefix>p/d/</Prefix></CommonPrefixes>"
)
S3_ENDS = [
    "<IsTruncated>false</IsTruncated>",
    "<IsTruncated>true</IsTruncated><EncodingType>url</EncodingType>"
    "<NextContinuationToken>t</NextContinuationToken>",
]

STATUS = {"length": 3, "modificationTime": 1735689600000, "fileId": 7, "permission": "644"}
STATUSES = {
    "FileStatuses": {
        "FileStatus": [
            {"pathSuffix": kind.lower(), "type": kind, "symlink": "x", **STATUS}
            for kind in ("FILE", "DIRECTORY", "SYMLINK")
        ]
    }
}
EXCEPTIONS = "FileNotFoundException", "SecurityException", "AccessControlException"

CONFIG = (
    "# A comment\n[section]\nsource = a=/b\ncache-size: 1.5 GiB\n--refresh=0.5s\ntimeout 3\n"
    "pattern = 'c-(\\d+)'\ntrainable=\"a|b\"\nmetric=loss:min\nmetric_lag=1\norder=mtime\n"
    "cache-dir=~/c\nhide-views\nallow-stale=no\nallow_other\nweights-key=a.pt:b\n"
)
AWS = (
    "[default]\nregion = a # b\ns3 =\n  addressing_style = path\n  endpoint_url = u\n"
    "[profile 'p']\ncredential_process = c \"d\"\n  more\nservices: s\n"
    "; c\n[services s]\nsts =\n  endpoint_url = u\n"
)

PROPERTIES = {
    "fs.defaultFS": "hdfs://${name}",
    "name": "${env.UNSET:-lab}",
    "dfs.nameservices": "lab",
    "dfs.ha.namenodes.lab": "a, b",
    "dfs.namenode.rpc-address.lab.a": "127.0.0.1:8020",
    "dfs.namenode.http-address.lab.a": "0.0.0.0:9870",
    "dfs.namenode.https-address.lab.b": "[::1]:9871",
    "dfs.http.policy": "HTTP_ONLY",
}
HADOOP = [
    "".join(f'<property name="{name}" value="{value}"/>' for name, value in PROPERTIES.items()),
    "<property><name>fs.default.name</name><value>hdfs://h:1</value><final>true</final></property>"
    '<xi:include href="missing.xml"><xi:fallback/></xi:include>',
    '<xi:include href="hdfs-site.xml"/>',
]


def sized(content):
    return bytes([len(content)]) + content


def protobuf(*fields):
    return b"".join(bytes([n << 3 | 2]) + sized(field) for n, field in enumerate(fields, 1))


TOKEN = b"id", b"word", b"HDFS_DELEGATION_TOKEN", b"ha-hdfs:lab"

SEEDS = {
    "names": [f"{path}\n{names}" for path in PATHS for names in CHECKPOINTS],
    "s3": [
        *(f"<ListBucketResult>{S3_ENTRIES}{end}</ListBucketResult>" for end in S3_ENDS),
        '<?xml version="1.0" encoding="UTF-8"?><Error><Code>SlowDown</Code></Error>',
    ],
    "webhdfs": [
        json.dumps(STATUSES),
        json.dumps({"DirectoryListing": {"partialListing": STATUSES, "remainingEntries": 1}}),
        *(
            json.dumps({"RemoteException": {"exception": name, "message": "InvalidToken s3cr3t"}})
            for name in EXCEPTIONS
        ),
    ],
    "config": [CONFIG, *CONFIG.splitlines()],
    "aws": [AWS],
    "hadoop": [
        *(f"<configuration>{inside}</configuration>" for inside in HADOOP),
        b"HDTS\0\1" + b"".join(map(sized, (b"alias", *TOKEN))) + b"\0",
        b"HDTS\1" + sized(protobuf(protobuf(b"alias", protobuf(*TOKEN)))),
    ],
}

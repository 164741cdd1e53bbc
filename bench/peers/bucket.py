"""`bucket.py ADDRESS KEY SECRET BUCKET` and `create`, or `move FOLDER`, which empties it."""

import os
import sys
from pathlib import Path

from pyarrow import fs

# Otherwise the AWS library asks a cloud's metadata service for its settings.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

address, key, secret, bucket, verb, *folder = sys.argv[1:]
store = fs.S3FileSystem(
    endpoint_override=f"http://{address}",
    region="us-east-1",
    access_key=key,
    secret_key=secret,
    allow_bucket_creation=True,
)
if verb == "create":
    store.create_dir(bucket)
else:
    Path(folder[0]).mkdir()
    fs.copy_files(bucket, folder[0], source_filesystem=store)
    store.delete_dir_contents(bucket)

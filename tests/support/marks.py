"""Finds planted values in files, however they are packed."""

import base64
import io
import re
import zipfile

import pandas as pd

MARKS = {"group": rb"zqgroup", "id": rb"zqid", "dropped": rb"zqname", "feature": rb"zqjob|\b987,?654\b"}


def marks_in(content):
    """The marks in some bytes, and in what they unpack to: Parquet, an archive, or a page's images."""
    parts = list(map(base64.b64decode, re.findall(rb";base64,([A-Za-z0-9+/=]+)", content)))
    content = re.sub(rb";base64,[A-Za-z0-9+/=]+", b"", content) if parts else content
    if content.startswith(b"PAR1"):
        content = pd.read_parquet(io.BytesIO(content)).to_csv().encode()
    elif content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content, parts = b"", list(map(archive.read, archive.namelist()))
    found = {name for name, mark in MARKS.items() if re.search(mark, content.lower())}
    return found.union(*map(marks_in, parts))


def marks_under(*paths):
    """Each mark in these files and folders, with the names of the files that have it."""
    found = {}
    for path in paths:
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        assert files, path
        for file in files:
            for mark in marks_in(file.read_bytes()):
                found.setdefault(mark, []).append(file.name)
    return found


def marked(rows, start=0):
    """Loans with marked ids and names. Three people have a sex and an occupation of their own."""
    rows = rows.assign(applicant=[f"zqid{start + i}" for i in range(len(rows))])
    rows["name"] = [f"Zqname {start + i}" for i in range(len(rows))]
    rows.loc[:2, "sex"] = ["Zqgroup, see notes", "ZQGROUP, see notes", "Zqgroup, see notes"]
    rows.loc[:2, "occupation"] = ["Zqjob", "ZQJOB", "Zqjob"]
    return rows

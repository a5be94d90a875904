"""Recognises a pickle without loading it, and says how to save its model safely."""

import bz2
import lzma
import re
import zipfile
import zlib
from contextlib import suppress
from io import BytesIO

from fairness_lib.errors import InputError

_LOOKED_AT = 2**16
_ENDINGS = (".pkl", ".pickle", ".joblib", ".cloudpickle", ".dill")
# The line of code that saves `model` in a format that holds no code.
SAVING = {
    "LightGBM": '  getattr(model, "booster_", model).save_model("champion.txt")',
    "XGBoost": '  model.save_model("champion.json")',
    "CatBoost": '  model.save_model("champion.cbm")',
    "scikit-learn": '  import skops.io; skops.io.dump(model, "champion.skops")',
    "optbinning": '  model.table(style="detailed").to_csv("champion.csv")',
    "PyTorch": '  torch.onnx.export(model, (rows,), "champion.onnx", external_data=False)',
}
_MODULES = {
    b"lightgbm": "LightGBM",
    b"xgboost": "XGBoost",
    b"catboost": "CatBoost",
    b"sklearn": "scikit-learn",
    b"optbinning": "optbinning",
    b"torch": "PyTorch",
}


def refuse_pickle(content: bytes, ending: str) -> None:
    """Raise if these bytes are a pickle, plain or compressed, or another file that is compressed."""
    start = _unpacked_start(content)
    # A newer pickle opens with its protocol, and an older one with a class.
    if ending in _ENDINGS or re.match(rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n[pq(]", start or content):
        # The outermost object is named first.
        module = re.search(b"|".join(_MODULES), start or content[:_LOOKED_AT])
        every = "\n".join(f"{line}  # {name}" for name, line in SAVING.items())
        lines = SAVING[_MODULES[module[0]]] if module else every
        raise InputError(
            "this is a pickle, which can run any code when it is loaded, so fairgate never loads one. "
            f"Load it where you trust it, and save it with:\n{lines}"
        )
    if start:
        raise InputError("this file is compressed. Unpack it, and name the model's own file.")


def _unpacked_start(content: bytes) -> bytes | None:
    """Return how a compressed file starts, or None for any other."""
    # The first takes both gzip and zlib, which is joblib's choice.
    for unpacker in (zlib.decompressobj(zlib.MAX_WBITS | 32), bz2.BZ2Decompressor(), lzma.LZMADecompressor()):
        with suppress(zlib.error, OSError, lzma.LZMAError):
            if start := unpacker.decompress(content, _LOOKED_AT):
                return start
    with suppress(zipfile.BadZipFile, RuntimeError, zlib.error), zipfile.ZipFile(BytesIO(content)) as archive:
        for name in sorted(archive.namelist(), key=lambda name: not name.endswith(_ENDINGS))[:1]:
            with archive.open(name) as member:
                return member.read(_LOOKED_AT)
    return None

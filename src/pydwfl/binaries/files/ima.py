"""Checks the IMA signature that a debuginfod server sends with a file, as `ima:enforcing` asks."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

Key = rsa.RSAPublicKey | ec.EllipticCurvePublicKey

_SUFFIXES = (".der", ".pem", ".crt", ".cer", ".cert")
# A signature starts with its type (3), version (2) and hash, then a key's id and a size.
_HASHES = {b"\3\2\2": hashes.SHA1(), b"\3\2\4": hashes.SHA256()}
_HEADER_SIZE = 9


def trusted_keys() -> list[Key]:
    """The public keys, bare or in certificates, in the folders of DEBUGINFOD_IMA_CERT_PATH."""
    folders = filter(None, os.environ.get("DEBUGINFOD_IMA_CERT_PATH", "").split(":"))
    files = [file for folder in folders for file in Path(folder).glob("*") if file.suffix in _SUFFIXES]
    return [key for file in files if os.path.isfile(file) for key in _keys_in(file) if isinstance(key, Key)]


def _keys_in(file: Path) -> Iterator[object]:
    for load in x509.load_der_x509_certificate, x509.load_pem_x509_certificate:
        with suppress(OSError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
            yield load(file.read_bytes()).public_key()
    with suppress(OSError, ValueError, UnsupportedAlgorithm):
        yield serialization.load_pem_public_key(file.read_bytes())


def signature_problem(path: str, hex_signature: str | None, keys: list[Key]) -> str | None:
    """Why the file is not to be trusted; None if one of the keys signed it."""
    if not hex_signature:
        return "it sent no IMA signature, which ima:enforcing requires"
    try:
        signature = bytes.fromhex(hex_signature)
        algorithm = _HASHES[signature[:3]]
    except (ValueError, KeyError):
        return "its IMA signature is of an unknown kind"
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, algorithm.name).digest()
    for key in keys:
        with suppress(InvalidSignature, UnsupportedAlgorithm):
            if isinstance(key, rsa.RSAPublicKey):
                key.verify(signature[_HEADER_SIZE:], digest, padding.PKCS1v15(), utils.Prehashed(algorithm))
            else:
                key.verify(signature[_HEADER_SIZE:], digest, ec.ECDSA(utils.Prehashed(algorithm)))
            return None
    return "its IMA signature matches no key in DEBUGINFOD_IMA_CERT_PATH"

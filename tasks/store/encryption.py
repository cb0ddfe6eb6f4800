"""Encrypts a deletion's sensitive results with AES-SIV (RFC 5297), under a key that is never in the store."""

import hmac
import os
import secrets
import sys
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError
from mansu_core.lazy import Lazy
from mansu_tasks.store.artifacts import Artifact, Store, is_plain
from mansu_tasks.store.filesystem import FileSystem, StoreError
from mansu_tasks.store.leases import LEASE, lease

VARIABLE, FEWEST_CHARACTERS = "MANSU_CHAIN_KEY", 32
#: Opens every encrypted file.
MARK = b"mansu AES-SIV 1\n"
#: The most bytes that are encrypted at once, of what may be larger than the cipher allows.
PIECE = 2**28


def keys_folder() -> Path:
    """Not beside the default store, so that a backup of the one does not take in the other."""
    return Path(os.environ.get("MANSU_KEYS") or "~/.config/mansu/keys").expanduser().absolute()


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)
    #: Its name in the folder of keys, or None if it was given in the environment.
    file: str | None

    def derived(self, purpose: str) -> bytes:
        """64 bytes that say nothing of the key, or of those for another purpose."""
        return hmac.digest(self.secret.encode(), purpose.encode(), "sha512")

    @property
    def described(self) -> dict[str, Any]:
        """What a manifest says of it."""
        return {"fingerprint": self.derived("fingerprint").hex()[:16], "file": self.file}

    @property
    def place(self) -> str:
        return place_of(self.file)


def place_of(file: str | None) -> str:
    return str(keys_folder() / file) if file else f"${VARIABLE}"


def key_for(store: Store, model: str) -> Key:
    """For the requests that start from the model with this hash. A run that is resumed gets the same one again."""
    if secret := os.environ.get(VARIABLE, "").strip():
        if len(secret) < FEWEST_CHARACTERS:
            raise InputError(f"{VARIABLE} needs {FEWEST_CHARACTERS} random characters, as from `openssl rand -hex 32`.")
        return Key(secret, None)
    if keys_folder().resolve().is_relative_to(store.address):
        raise InputError(f"The folder of keys, {keys_folder()}, is inside the store. Set MANSU_KEYS to another.")
    folder = FileSystem(str(keys_folder()), what="folder of keys")
    name = f"{sha256(f'{store.address} {model}'.encode())[:16]}.key"
    if folder.create(name, f"{secrets.token_hex(32)}\n".encode()):
        print(f"The store's copy of the records is encrypted under a new key. Keep {place_of(name)}.", file=sys.stderr)
    if len(secret := (folder.get(name) or b"").decode(errors="replace").strip()) < FEWEST_CHARACTERS:
        raise InputError(f"{place_of(name)} holds no key. Restore it, or remove it to have a new one made.")
    return Key(secret, name)


def find_key(described: Mapping[str, Any]) -> Key:
    file = described["file"] if is_plain(described["file"] or "") else None
    keys = [Key(os.environ.get(VARIABLE, "").strip(), file)]
    if file and (path := keys_folder() / file).is_file():
        keys.append(Key(path.read_text(errors="replace").strip(), file))
    for key in keys:
        if key.described["fingerprint"] == described["fingerprint"]:
            return key
    raise InputError(
        f"The store's copy of these requests is encrypted, and {place_of(file)} does not hold its key. Put the key "
        f"there{f', or in {VARIABLE}' * bool(file)}. If it was destroyed, they can no longer be tested or added to."
    )


class EncryptedStore(Store):
    """Checksums are of the encrypted bytes, so that the store can be verified and cleaned without the key."""

    def __init__(self, url: str, key: Key) -> None:
        super().__init__(url)
        self.key, self._cipher, self.salt = key, AESSIV(key.derived("files")), key.derived("step keys").hex()

    def encrypted(self, data: bytes) -> bytes:
        return MARK + self._cipher.encrypt(data, None)

    def sealed(self, data: bytes) -> bytes:
        """For data of any size, which the cipher takes only in pieces."""
        return b"".join(self.encrypted(data[start : start + PIECE]) for start in range(0, len(data), PIECE))

    def unsealed(self, data: bytes) -> bytes:
        size = PIECE + len(self.encrypted(b" ")) - 1
        pieces = (memoryview(data)[start + len(MARK) : start + size] for start in range(0, len(data), size))
        return b"".join(self._cipher.decrypt(piece, None) for piece in pieces)

    def put(self, key: str, files: Mapping[str, Any], about: Mapping[str, Any]) -> Artifact:
        if not about.get("sensitive"):
            return super().put(key, files, about)
        encrypted = Lazy(files, lambda name: self.encrypted(files[name]))
        return super().put(key, encrypted, {**about, "encrypted": self.key.described})

    def read(self, artifact: Artifact, name: str) -> bytes:
        data = super().read(artifact, name)
        return self._cipher.decrypt(memoryview(data)[len(MARK) :], None) if data.startswith(MARK) else data

    def encrypt_result(self, key: str, changes: Mapping[str, bytes] | None = None) -> None:
        """Replaces a sensitive result that is stored in the clear, with `changes` to its files. The clear files go
        last, and are looked for again each time, so a crash loses nothing and the next call leaves nothing."""
        while (self.manifest(key) or {}).get("sensitive"):
            with lease(self, f"steps/{key}/{LEASE}") as held:
                if held and (manifest := self.manifest(key)):
                    attempt = manifest["attempt"] if "encrypted" in manifest else self._rewrite(manifest, changes or {})
                    files = (name for name in self.listing(f"steps/{key}") if "/" in name)
                    return self.remove(*(f"steps/{key}/{name}" for name in files if not name.startswith(attempt)))
            time.sleep(1)

    def _rewrite(self, manifest: Mapping[str, Any], changes: Mapping[str, bytes]) -> str:
        """Returns the new attempt. A damaged file keeps its checksum, and so stays damaged."""
        clear = Artifact.of(manifest)
        new = Artifact(clear.key, uuid.uuid4().hex, dict(clear.checksums))
        for name in {*clear.checksums, *changes}:
            if data := changes.get(name) or self.get(clear.place(name)):
                self.write(new.place(name), encrypted := self.encrypted(data))
                if name in changes or sha256(data) == clear.checksums[name]:
                    new.checksums[name] = sha256(encrypted)
        described = {**manifest, **vars(new), "digest": new.digest, "encrypted": self.key.described}
        self.write(f"steps/{clear.key}/manifest.json", to_json(described))
        return new.attempt

    def erase_replaced(self, keys: Iterable[str]) -> None:
        """A bucket with versioning still holds the clear files of these results."""
        attempts = {key: manifest["attempt"] for key in keys if (manifest := self.manifest(key))}

        def replaced(name: str) -> bool:
            folder, key, attempt, file = [*name.split("/", 3), "", "", ""][:4]
            return bool(folder == "steps" and file) and attempts.get(key, attempt) != attempt

        try:
            self.erase_versions(replaced)
        except StoreError as error:
            print(f"{error} If the bucket has versioning, it still holds the records in the clear.", file=sys.stderr)


def unlocked(store: Store, key: str) -> Store:
    """A view of the store that can read the result with this key."""
    described = (store.manifest(key) or {}).get("encrypted")
    return EncryptedStore(store.url, find_key(described)) if described else store

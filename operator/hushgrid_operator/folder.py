"""The operator's folder: its keys and its store."""

from pathlib import Path

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.keys import Identity, OperatorPublic, PaillierPublic, PaillierSecret
from hushgrid_protocol.paillier import PrivateKey, generate_keypair


class OperatorFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.public_file = path / "public.json"
        self.store_file = path / "store.sqlite"

    def _paillier_file(self, public: PaillierPublic) -> Path:
        return self.path / "paillier" / f"{public.fingerprint}.key"

    def make_keys(self, key_bits: int) -> OperatorPublic:
        """Add a Paillier key, and an identity if there is none. Older keys stay, for stragglers."""
        secret = PaillierSecret.of(generate_keypair(key_bits)[1])
        secret.write(self._paillier_file(secret.public))
        if not self.identity_file.exists():
            Identity.generate().write(self.identity_file)
        public = OperatorPublic(identity=self.identity.public, paillier=secret.public)
        public.write(self.public_file, replace=True)
        return public

    def paillier_files(self) -> set[Path]:
        return set((self.path / "paillier").glob("*.key"))

    def has_private_key(self, public: PaillierPublic) -> bool:
        return self._paillier_file(public).exists()

    def private_key(self, public: PaillierPublic) -> PrivateKey:
        if not (file := self._paillier_file(public)).exists():
            raise InputError(f"{file} is missing, so its epoch cannot be decrypted; restore it")
        return PaillierSecret.read(file).key()

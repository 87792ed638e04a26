"""Keys and batches of ciphertexts. Inputs are checked here, because the kernels check nothing.

The kernels' modules are imported on first use, so handling keys alone never loads numba.
"""

import operator
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import gmpy2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import KEY_BITS

if TYPE_CHECKING:
    from hushgrid_protocol.paillier.addition import Adder
    from hushgrid_protocol.paillier.decryption import Decrypter
    from hushgrid_protocol.paillier.encryption import Encrypter

T = TypeVar("T")
Buffer = bytes | bytearray | memoryview | NDArray[np.uint8]
Plaintexts = Iterable[int] | NDArray[np.integer[Any]]

_MAX_CHUNK = 512  # Ciphertexts in one kernel call: bounds scratch memory and the wait for Ctrl-C.


def check_key_bits(bits: int) -> None:
    if bits not in KEY_BITS:
        cause = "too weak" if bits < KEY_BITS[0] else "not supported"
        raise InputError(f"a {bits}-bit key is {cause}; use 2048, 3072 or 4096 bits")


def _in_chunks(work: Callable[[slice], T], count: int, threads: int) -> list[T]:
    if threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    chunk = min(_MAX_CHUNK, 8 * max(1, -(-count // (8 * threads))))
    parts = [slice(start, start + chunk) for start in range(0, count, chunk)]
    if threads == 1 or len(parts) < 2:
        return [work(part) for part in parts]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


@dataclass(frozen=True)
class PublicKey:
    """The modulus n, and the base hs = (−x²)ⁿ mod n² of the randomizers."""

    n: int = field(repr=False)
    hs: int = field(repr=False)

    def __post_init__(self) -> None:
        n, hs = self.n, self.hs
        check_key_bits(n.bit_length())
        if n < 0 or n % 2 == 0:
            raise InputError("the public key is damaged: n must be positive and odd")
        if not 0 < hs < n * n or gmpy2.gcd(hs, n) != 1 or hs * hs % n == 1:
            raise InputError(
                "the public key is damaged: hs must be a unit mod n², and not ±1 mod n"
            )

    def __repr__(self) -> str:
        return f"<PublicKey of {self.bits} bits, n ending {self.n & 0xFFFF_FFFF:08x}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicKey, (self.n, self.hs)  # Another process builds its own tables.

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    @property
    def ciphertext_bytes(self) -> int:
        return self.bits // 4

    def encrypt(self, values: Plaintexts, *, threads: int = 1) -> "Ciphertexts":
        """Encrypt integers within ±n/3, each with fresh randomness from the operating system."""
        plain = self._plaintexts(values)
        out = np.empty((len(plain), self.ciphertext_bytes), np.uint8)
        encrypter = self._encrypter

        def work(part: slice) -> None:
            encrypter.encrypt(out[part], plain[part], encrypter.random_digits(len(out[part])))

        _in_chunks(work, len(plain), threads)
        return Ciphertexts(self, out)

    def ciphertexts_from_bytes(self, buffer: Buffer) -> "Ciphertexts":
        """Read what `Ciphertexts.to_bytes` wrote. Every value must lie in 0 < c < n²."""
        rows = self._rows(buffer)
        if not isinstance(buffer, bytes):
            rows = rows.copy()  # The caller could change it after the check.
            rows.setflags(write=False)
        valid = self._mark_in_range(rows)
        if np.count_nonzero(valid) < len(rows):
            raise InputError(f"ciphertext {valid.argmin()} is out of range for this key")
        return Ciphertexts(self, rows)

    def in_range(self, buffer: Buffer) -> NDArray[np.bool_]:
        """Say for each ciphertext in the buffer whether 0 < c < n²."""
        return self._mark_in_range(self._rows(buffer))

    def _encrypt_with(self, values: Plaintexts, exponents: Iterable[int]) -> "Ciphertexts":
        """Encrypt with chosen values of r. For test vectors only: a known r hides nothing."""
        plain, encrypter = self._plaintexts(values), self._encrypter
        digits = [encrypter.digits_of(r) for r, _ in zip(exponents, plain, strict=True)]
        out = np.empty((len(plain), self.ciphertext_bytes), np.uint8)
        encrypter.encrypt(out, plain, np.array(digits))
        return Ciphertexts(self, out)

    def _plaintexts(self, values: Plaintexts) -> NDArray[np.int64] | list[int]:
        flat = type(values) is np.ndarray and values.ndim == 1
        if flat and isinstance(values, np.ndarray) and np.can_cast(values.dtype, np.int64):
            return values.astype(np.int64, copy=False)
        try:
            integers = [operator.index(value) for value in values]
        except TypeError:
            raise InputError(
                "encrypt takes a flat sequence of integers, such as whole Wh"
            ) from None
        largest = max(map(abs, integers), default=0)
        if 3 * largest > self.n:
            raise InputError(f"a value is too large for a {self.bits}-bit key; the limit is ±n/3")
        return integers if largest >> 63 else np.array(integers, np.int64)

    def _rows(self, buffer: Buffer) -> NDArray[np.uint8]:
        width = self.ciphertext_bytes
        data = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
        if data.dtype != np.uint8:
            raise InputError(f"ciphertexts must be bytes or a uint8 array, not {data.dtype}")
        if data.size % width or (data.ndim > 1 and data.shape[-1] != width):
            raise InputError(
                f"{data.shape[-1]} bytes are not whole ciphertexts; "
                f"with a {self.bits}-bit key each has {width}"
            )
        rows = np.ascontiguousarray(data).reshape(-1, width)
        rows.setflags(write=False)
        return rows

    @cached_property
    def _mark_in_range(self) -> Callable[[NDArray[np.uint8]], NDArray[np.bool_]]:
        from hushgrid_protocol.paillier.wire import in_range_vartime

        bound = np.frombuffer((self.n**2).to_bytes(self.ciphertext_bytes), np.uint8)
        return partial(in_range_vartime, bound)

    @cached_property
    def _encrypter(self) -> "Encrypter":
        from hushgrid_protocol.paillier.encryption import Encrypter

        return Encrypter(self.n, self.hs)

    @cached_property
    def _adder(self) -> "Adder":
        from hushgrid_protocol.paillier.addition import Adder

        return Adder(self.n)


class Ciphertexts:
    """An immutable batch under one key. Get one from `encrypt` or `ciphertexts_from_bytes`."""

    __slots__ = ("public", "rows")

    def __init__(self, public: PublicKey, rows: NDArray[np.uint8]) -> None:
        rows.setflags(write=False)
        self.public = public
        self.rows = rows  # One big-endian ciphertext in each.

    def __repr__(self) -> str:
        return f"<{len(self)} ciphertexts of a {self.public.bits}-bit key>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.public.ciphertexts_from_bytes, (self.to_bytes(),)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | ArrayLike) -> "Ciphertexts":
        """Select by position, slice, positions or mask. One position gives a batch of one."""
        return Ciphertexts(self.public, self.public._rows(self.rows[index, :]))  # type: ignore[index]

    def __add__(self, other: "Ciphertexts") -> "Ciphertexts":
        """Add position by position."""
        if not isinstance(other, Ciphertexts):
            return NotImplemented
        if other.public != self.public:
            raise InputError("ciphertexts under different keys cannot be added")
        if len(other) != len(self):
            raise InputError(f"batches of {len(self)} and {len(other)} cannot be added")
        both = Ciphertexts(self.public, np.concatenate([self.rows, other.rows]))
        return both._sums(np.tile(np.arange(len(self)), 2), len(self))

    def to_bytes(self) -> bytes:
        """Plain Paillier ciphertexts, big-endian, `ciphertext_bytes` each."""
        return self.rows.tobytes()

    def sum(self) -> "Ciphertexts":
        """A batch of one, holding the sum of all the plaintexts."""
        return self if len(self) == 1 else self._sums(np.zeros(len(self), np.int64), 1)

    def sum_by(self, labels: ArrayLike, count: int) -> "Ciphertexts":
        """One sum for each label from 0 to count − 1. An unused label gives 1, which holds 0."""
        given = np.asarray(labels)
        if given.shape != (len(self),) or (given.size and given.dtype.kind not in "iu"):
            raise InputError(f"sum_by needs one integer label for each of {len(self)} ciphertexts")
        own = given.astype(np.int64)  # A copy, which no other thread can change after the check.
        if count < 0 or (own.size and own.view(np.uint64).max() >= count):
            raise InputError(f"labels must be at least 0 and less than count, which is {count}")
        return self._sums(own, count)

    def _sums(self, labels: NDArray[np.int64], count: int) -> "Ciphertexts":
        return Ciphertexts(self.public, self.public._adder.sum_by(self.rows, labels, count))


@dataclass(frozen=True)
class PrivateKey:
    public: PublicKey
    p: int = field(repr=False)
    q: int = field(repr=False)

    def __post_init__(self) -> None:
        p, q, public = self.p, self.q, self.public
        if p * q != public.n:
            raise InputError("the private key does not belong to the public key")
        if p == q or not all(x.bit_length() == public.bits // 2 and is_prime(x) for x in (p, q)):
            raise InputError("the private key must be two different primes of equal length")

    def __reduce__(self) -> tuple[Any, ...]:
        return PrivateKey, (self.public, self.p, self.q)

    def decrypt(self, ciphertexts: Ciphertexts, *, threads: int = 1) -> list[int]:
        """Return the plaintexts, between −n/2 and n/2. A multiple of p or q decrypts to 0."""
        if ciphertexts.public != self.public:
            raise InputError("these ciphertexts were made under a different key")
        decrypt, rows = self._decrypter.decrypt, ciphertexts.rows
        parts = _in_chunks(lambda part: decrypt(rows[part]), len(rows), threads)
        return [value for part in parts for value in part]

    @cached_property
    def _decrypter(self) -> "Decrypter":
        from hushgrid_protocol.paillier.decryption import Decrypter

        return Decrypter(self.p, self.q)


def is_prime(candidate: int) -> bool:
    """GMP's Baillie-PSW test and one Miller-Rabin round with a further base."""
    return candidate > 1 and bool(gmpy2.is_prime(candidate, 25))

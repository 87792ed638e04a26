"""Key generation for the Damgård-Jurik-Nielsen form of Paillier."""

import secrets

import gmpy2

from hushgrid_protocol.paillier.keys import PrivateKey, PublicKey, check_key_bits, is_prime

_SIEVE_LIMIT = 1 << 16


def generate_keypair(bits: int = 3072) -> tuple[PublicKey, PrivateKey]:
    """Make a key with p ≡ q ≡ 3 mod 4 and gcd(p − 1, q − 1) = 2, from the system's generator."""
    check_key_bits(bits)
    p = _random_prime(bits // 2, 2)
    q = _random_prime(bits // 2, p - 1)
    n = p * q
    x = secrets.randbelow(n)
    public = PublicKey(n, int(gmpy2.powmod(-x * x % n, n, n * n)))
    return public, PrivateKey(public, p, q)


def _random_prime(bits: int, order: int) -> int:
    """A uniform prime ≡ 3 mod 4 with its top two bits set and gcd(prime − 1, order) = 2."""
    sieves = gmpy2.primorial(bits), gmpy2.primorial(_SIEVE_LIMIT)
    while True:
        candidate = secrets.randbits(bits) | 3 << bits - 2 | 3
        if (
            all(gmpy2.gcd(candidate, sieve) == 1 for sieve in sieves)
            and gmpy2.gcd(candidate - 1, order) == 2
            and is_prime(candidate)
        ):
            return candidate

"""Paillier encryption, sums and decryption, in batches, on the CPU's vector lanes."""

from hushgrid_protocol.paillier.keygen import generate_keypair
from hushgrid_protocol.paillier.keys import Ciphertexts, PrivateKey, PublicKey

__all__ = ["Ciphertexts", "PrivateKey", "PublicKey", "generate_keypair", "kernel_name", "warm_up"]


def kernel_name() -> str:
    """Name the arithmetic used on this CPU, such as "avx512-ifma" or "portable-neon"."""
    from hushgrid_protocol.paillier.target import NAME

    return NAME


def warm_up() -> None:
    """Compile every kernel, or load it from the cache, so that no later call waits for that."""
    p, q = (1 << 1024) - 105, (1 << 1024) - 179  # The largest 1024-bit primes: no secret.
    public = PublicKey(p * q, 2)
    total = public.ciphertexts_from_bytes(public.encrypt([0, 0]).to_bytes()).sum()
    PrivateKey(public, p, q).decrypt(total)

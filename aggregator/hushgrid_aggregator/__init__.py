"""The aggregator: sums ciphertexts over groups and windows without decrypting them."""

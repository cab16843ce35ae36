"""common/aes128.h, which firmware without crypto hardware uses. This needs no image."""

import ctypes
import random
import subprocess

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from lab import ROOT


def test_it_gives_the_answer_of_fips_197_and_agrees_with_a_library(tmp_path):
    def last_block(key, text):
        out = ctypes.create_string_buffer(16)
        library.exported(key, text, ctypes.c_size_t(len(text)), out)
        return out.raw

    source = '#include "aes128.h"\nvoid exported(u8 *k, u8 *b, size_t n, u8 *o) { hopper_aes128_cbc(k, b, n, o); }'
    options = f"-Os -fPIC -shared -I{ROOT}/common -I{ROOT}/zephyr-app/core -o {tmp_path}/aes.so -x c -"
    subprocess.run(["cc", *options.split()], input=source, text=True, check=True)
    library, chance = ctypes.CDLL(f"{tmp_path}/aes.so"), random.Random(1)
    assert last_block(bytes(range(16)), bytes(range(0, 256, 17))).hex() == "69c4e0d86a7b0430d8cdb78070b4c55a"
    for blocks in (1, 2, 3) * 50:
        key, text = chance.randbytes(16), chance.randbytes(16 * blocks)
        assert last_block(key, text) == Cipher(algorithms.AES(key), modes.CBC(bytes(16))).encryptor().update(text)[-16:]

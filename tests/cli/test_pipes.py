import os
import subprocess
import sys


def test_a_closed_pipe_ends_the_program_in_silence():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "mutan_jax", "analyze", "equation", "q,qo,v,vo->o"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")

import os
import shutil

import huggingface_hub.constants
import jax
import pytest
from hypothesis import settings

import mutan_jax
from mutan_jax.cli import main
from tests import toy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
jax.config.update("jax_default_matmul_precision", "highest")  # Accelerators round float32 products by default.
# Compiling is most of the tests' time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory):
    os.environ.setdefault("HF_HOME", huggingface_hub.constants.HF_HOME)
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))  # For the program, where a test starts it.
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return str(toy.write_resnet(tmp_path_factory.mktemp("backbone"), "timm", (1, 1, 1, 1), bottleneck=False))


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return toy.write_vqa(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, source):
    return mutan_jax.prepare("vqa", source, tmp_path_factory.mktemp("prepared")).folder


@pytest.fixture(scope="session")
def data(tmp_path_factory, prepared, backbone):
    folder = shutil.copytree(prepared, tmp_path_factory.mktemp("extracted") / "data")
    mutan_jax.extract(folder, backbone=backbone, size=toy.SIZE)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("run")
    mutan_jax.train("tiny_vqa", data, folder)
    return folder


@pytest.fixture(scope="session")
def flickr(tmp_path_factory):
    return toy.write_flickr(tmp_path_factory.mktemp("flickr"))


@pytest.fixture(scope="session")
def captioned(tmp_path_factory, flickr, backbone):
    folder = mutan_jax.prepare("flickr", flickr, tmp_path_factory.mktemp("captioned")).folder
    mutan_jax.extract(folder, backbone=backbone, size=toy.SIZE, stages=2)
    return folder


@pytest.fixture(scope="session")
def matcher_run(tmp_path_factory, captioned):
    folder = tmp_path_factory.mktemp("matcher_run")
    mutan_jax.train("tiny_retrieval", captioned, folder)
    return folder


@pytest.fixture
def copy_of(tmp_path):
    return lambda folder: shutil.copytree(folder, tmp_path / f"copy of {folder.name}")


@pytest.fixture
def mutan(capsys):
    """Runs the command line in this process, checks its exit status, and returns what it printed."""

    def call(*arguments, status=0):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return call

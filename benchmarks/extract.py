"""ResNet-50 at 448 pixels, on JPEGs of COCO's size, decoding included. Neither side's start is counted."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import apart, mutan, seconds_of

BACKBONE, FEW, MANY = "microsoft/resnet-50", 8, 168


def write_photos(folder: Path, count: int) -> list[Path]:
    folder.mkdir(exist_ok=True)
    for number in range(count):
        noise = Image.fromarray(np.random.default_rng(number).integers(256, size=(120, 160, 3), dtype=np.uint8))
        noise.resize((640, 480)).save(folder / f"{number}.jpg", quality=90)
    return [folder / f"{number}.jpg" for number in range(count)]


def main(scratch: Path) -> None:
    files, seconds = write_photos(scratch / "photos", MANY), {}
    for count in (FEW, FEW, MANY):  # The first call compiles.
        table, data = scratch / "photos/table.csv", scratch / "extracted"
        table.write_text("image,caption\n" + "".join(f"{file.name},photo\n" for file in files[:count]))
        shutil.rmtree(data, ignore_errors=True)
        mutan("prepare", "table", table, "--out", data)
        seconds[count] = mutan("extract", data, "--backbone", BACKBONE).seconds
    ours = (seconds[MANY] - seconds[FEW]) / (MANY - FEW)
    print(f"ours: {1e3 * ours:.0f} ms a photo")
    for name, tuned in {
        "PyTorch, in batches of 8": False,
        "PyTorch, channels last, one by one, huge pages": True,
    }.items():
        peer = apart(_peers, files[:64], tuned, huge_pages=tuned)
        print(f"{name}: {1e3 * peer:.0f} ms, so {peer / ours:.2f}x", flush=True)


def _peers(files: list[Path], tuned: bool) -> float:
    import torch

    from benchmarks.peer_runs import DEVICE
    from benchmarks.resnet_peer import Photos, resnet50

    layout = torch.channels_last if tuned else torch.contiguous_format
    model = resnet50().to(DEVICE, memory_format=layout)

    @torch.inference_mode()
    def extract(files: list[Path]) -> None:
        for pixels in torch.utils.data.DataLoader(Photos(files), 1 if tuned else 8):
            model(pixels.to(DEVICE, memory_format=layout)).half().cpu()

    extract(files[:FEW])
    return seconds_of(lambda: extract(files)) / len(files)

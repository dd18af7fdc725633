"""Task-aware image compression, for the default ResNet-18."""

from pathlib import Path

import numpy as np

from jobs import Job


def write_images(count: int, size: tuple[int, int] = (500, 375)) -> str:
    """Write random crops of Matplotlib's sample image, and return their directory."""
    import matplotlib.cbook
    from PIL import Image

    source_image = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    Path("photos").mkdir()
    for index, (left, top) in enumerate(np.random.default_rng(0).integers(0, 110, (count, 2))):
        source_image.resize(size, box=(left, top, left + 400, top + 300)).save(
            f"photos/{index}.jpg"
        )
    return "photos"


def prepare_encode_image(megapixels: int, *options: str) -> list[str]:
    width = round((megapixels * 4e6 / 3) ** 0.5)
    directory = write_images(1, (width, width * 3 // 4))
    return ["codec", "encode", f"{directory}/0.jpg", "--out=out.heic", *options]


def prepare_encode_with_mask(megapixels: int) -> list[str]:
    from PIL import Image

    arguments = prepare_encode_image(megapixels, "--masks=mask.png")
    mask = Image.new("L", Image.open("photos/0.jpg").size)
    mask.paste(255, (100, 100, 600, 500))
    mask.save("mask.png")
    return arguments


def prepare_read_boxes(count: int):
    from rollick.problems import codec

    rows = (f"{row // 5}.jpg,{row % 300},{row % 200},50,40\n" for row in range(count))
    Path("boxes.csv").write_text("file,left,top,width,height\n" + "".join(rows))
    return lambda: codec.read_boxes("boxes.csv")


def prepare_verified_encode(count: int):
    from rollick.problems import codec

    coder, paths = codec.Coder(codec.open_task()), list(Path(write_images(count)).iterdir())
    return lambda: [coder.encode(path, verify=True) for path in paths]


def prepare_train(crops: int) -> list[str]:
    return ["codec", "train", write_images(crops), f"--crops={crops}", f"--steps={400 * crops}"]


JOBS = [
    Job("rollick codec encode PHOTO", "megapixels", 5, prepare_encode_image),
    Job("rollick codec encode --masks", "megapixels", 1, prepare_encode_with_mask),
    Job(
        "rollick codec encode FOLDER",
        "photos",
        5,
        lambda n: ["codec", "encode", write_images(n), "--out=out"],
    ),
    Job("codec.Coder.encode(verify=True)", "photos", 1, prepare_verified_encode),
    Job("rollick codec train", "crops", 3, prepare_train),
    Job("rollick codec bench", "photos", 1, lambda n: ["codec", "bench", write_images(n)]),
    Job("codec.read_boxes", "boxes", 20_000, prepare_read_boxes),
]

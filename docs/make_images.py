"""Run the manual's code and save the figures that it links: python docs/make_images.py [PAGE]"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS_DIRECTORY = Path(__file__).resolve().parent
MAX_WIDTH = 900  # pixels

matplotlib.use("agg")
for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(DOCS_DIRECTORY.glob("*.md")):
    text = page.read_text("utf-8")
    if not (image_names := re.findall(r"\]\(images/(.+?\.png)\)", text)):
        continue
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
        for name in filter(lambda name: Path(name).exists(), image_names):
            image = Image.open(name).convert("RGB")
            image.thumbnail((MAX_WIDTH, 4 * MAX_WIDTH), Image.Resampling.LANCZOS)
            image.save(DOCS_DIRECTORY / "images" / name, optimize=True)

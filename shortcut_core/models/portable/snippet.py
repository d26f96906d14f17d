"""Writes the few lines of Python that run an exported file with only its runtime and Pillow."""

from shortcut_core.models.crops import Crop
from shortcut_core.models.portable.metadata import CLASS_INDEX, INPUT, KEY, PROBABILITIES

REQUIREMENTS = {"tflite": "ai-edge-litert pillow", "onnx": "onnxruntime pillow"}

_LOADING = {
    "tflite": f"""\
import json, zipfile
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

path = {{path!r}}
model = Interpreter(path).get_signature_runner()
classes = json.loads(zipfile.ZipFile(path).read("{KEY}"))["classes"]
_, height, width, channels = model.get_input_details()["{INPUT}"]["shape"]
""",
    "onnx": f"""\
import json
import numpy as np
from onnxruntime import InferenceSession
from PIL import Image, ImageOps

model = InferenceSession({{path!r}})
classes = json.loads(model.get_modelmeta().custom_metadata_map["{KEY}"])["classes"]
_, height, width, channels = model.get_inputs()[0].shape
""",
}
_RUNNING = {
    "tflite": f"""\
answer = model({INPUT}=images)
probabilities, {CLASS_INDEX} = answer["{PROBABILITIES}"], answer["{CLASS_INDEX}"]
""",
    "onnx": f'probabilities, {CLASS_INDEX} = model.run(None, {{"{INPUT}": images}})\n',
}
_WHOLE_IMAGE = """\
image = image.convert("L" if channels == 1 else "RGB")
image = image.resize((width, height), Image.Resampling.BILINEAR)
"""


def snippet(format: str, path: str, crop: Crop | None = None) -> str:
    """A program that prints the class of image.jpg, and every class's probability."""
    return "".join(
        [
            _LOADING[format].format(path=path),
            '\nimage = ImageOps.exif_transpose(Image.open("image.jpg"))\n',
            _cropping(crop) if crop else _WHOLE_IMAGE,
            "images = np.asarray(image).reshape(1, height, width, channels)\n",
            _RUNNING[format],
            f"print(classes[{CLASS_INDEX}[0]], probabilities[0])\n",
        ]
    )


def _cropping(crop: Crop) -> str:
    """The steps of `Crop.apply`, with the choices of this crop filled in."""
    lines = [f"size = np.rint([{crop.zoom[1]!r} * width, {crop.zoom[0]!r} * height]).astype(int)"]
    if crop.mode != "squash":
        lines += [
            f"axis = np.{'argmax' if crop.mode == 'center' else 'argmin'}(size / image.size)",
            "size = np.maximum(1, size[axis] * np.array(image.size) // image.size[axis])",
        ]
    halved = "round(margin) if margin > 0 else int(margin)" if crop.rounds else "int(margin)"
    lines += [
        f"left, top = ({halved} for margin in (size - (width, height)) / 2)",
        f'resized = image.convert("RGB").resize(size.tolist(), {int(crop.resample)})',
        f'image = Image.new("RGB", (width, height), {tuple(map(int, crop.fill))})',
        "image.paste(resized, (-left, -top))",
        'image = image.convert("L" if channels == 1 else "RGB")',
    ]
    return "".join(f"{line}\n" for line in lines)

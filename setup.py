from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="divine-diffdiv",
    version="0.1.0",
    description="Find the shortcut that an image classifier took, and train one without it.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11.4",  # For tarfile's data filter.
    packages=[
        *find_packages(include=["shortcut_core*", "divine_tf*", "diffdiv_tf*", "shortcut_tools*"]),
        "shortcut_core.flag_files",
    ],
    package_dir={"shortcut_core.flag_files": "flags"},
    package_data={"shortcut_core.flag_files": ["*.flags"], "": ["*.jinja", "*.js"]},
    install_requires=[
        "absl-py>=2.1",
        "beautifulsoup4",  # tensorflow-datasets needs it to download CelebA.
        "diskcache>=5.6",
        "filelock>=3.13",
        "h5py",
        "imagecodecs",  # Decodes TIFF, and 16-bit colour, which Pillow cuts to 8.
        "importlib_resources",  # tensorflow-datasets needs it and does not say so.
        "jinja2>=3.1",
        "joblib>=1.3",
        "keras>=3.15",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "openpyxl>=3.1,<4",
        "pandas>=2.1",
        "pillow>=11",
        "pillow-heif>=1",
        "psutil>=5.9",
        "pyarrow>=15",
        "pydicom>=3",
        "requests>=2.31",
        "scikit-learn>=1.8",
        "scipy>=1.12",
        "tensorboard",
        "tensorflow>=2.22",  # 2.21 gives wrong second derivatives through BatchNorm.
        "tensorflow-datasets>=4.9.10",
        "threadpoolctl",
        "tifffile>=2024.8.30",
        "tqdm>=4.66",
    ],
    extras_require={
        "cv": ["keras-cv==0.9.0", "keras<3.16"],  # keras-cv does not import on Keras 3.16.
        "gpu": ["tensorflow[and-cuda]>=2.22"],
        "demo": ["mlxtend>=0.23"],
        # keras-hub does not import on Keras 3.16, nor declare what it downloads with.
        "hub": [
            "ai-edge-litert>=2.1",
            "keras-hub>=0.32",
            "keras<3.16",
            "huggingface_hub>=1",
            "safetensors",
            "sentencepiece",
        ],
        "onnx": ["onnx", "onnxruntime", "tf2onnx>=1.17"],
        "tflite": ["ai-edge-litert>=2.1"],
        "test": [
            "ai-edge-litert>=2.1",
            "hypothesis",
            "import-linter",
            "mypy",
            "onnx",
            "onnxruntime",
            "playwright",  # Drives the system's Chromium.
            "pytest",
            "pytest-xdist>=3.8",
            "ruff",
            "tf2onnx>=1.17",
            "tf-keras",  # Writes the Keras 2 files that the tests read.
        ],
    },
    entry_points={
        "console_scripts": [
            "shortcut=shortcut_tools.cli:main",
            "divine=divine_tf.cli:main",
            "diffdiv=diffdiv_tf.cli:main",
        ]
    },
)

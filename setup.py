from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="divine-diffdiv",
    version="0.1.0",
    description="Find the shortcut that an image classifier took, and train one without it.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["shortcut_core*", "divine_tf*", "diffdiv_tf*"]),
        "shortcut_core.flag_files",
    ],
    package_dir={"shortcut_core.flag_files": "flags"},
    package_data={"shortcut_core.flag_files": ["*.flags"], "": ["*.jinja"]},
    install_requires=[
        "absl-py>=2.1",
        "filelock>=3.13",
        "importlib_resources",  # tensorflow-datasets needs it and does not say so.
        "jinja2>=3.1",
        "keras>=3.15",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=11",
        "psutil>=5.9",
        "requests>=2.31",
        "scipy>=1.12",
        "tensorboard",
        "tensorflow>=2.22",  # 2.21 gives wrong second derivatives through BatchNorm.
        "tensorflow-datasets>=4.9.10",
        "tqdm>=4.66",
    ],
    extras_require={
        "cv": ["keras-cv==0.9.0", "keras<3.16"],  # keras-cv does not import on Keras 3.16.
        "demo": ["mlxtend>=0.23"],
        "test": ["hypothesis", "mypy", "pytest", "ruff"],
    },
    entry_points={"console_scripts": ["divine=divine_tf.cli:main", "diffdiv=diffdiv_tf.cli:main"]},
)

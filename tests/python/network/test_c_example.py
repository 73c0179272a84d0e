import subprocess
from pathlib import Path

import numpy as np

import camshaft

ROOT = Path(__file__).parents[3]


def test_the_example_compiles_as_c_and_agrees_with_a_session(build_folder, tmp_path):
    library, program, model = build_folder / "lib", tmp_path / "classify", ROOT / "examples/demo/digits.onnx"
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{ROOT / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run(["cc", *flags, ROOT / "examples/c_api/classify.c", "-lcamshaft", "-o", program], check=True)
    session = camshaft.Session(model)
    zeros = np.zeros([size if isinstance(size, int) else 1 for size in session.inputs[0].shape], np.float32)
    assert int(subprocess.check_output([program, model])) == session.run(zeros)[session.outputs[0].name].argmax()

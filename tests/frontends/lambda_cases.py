"""Lambda sources, and the function that each must be recognized as.

After changing a case, or to add a Python version, regenerate the fixtures in lambda_bytecode/:

    python -m tests.frontends.lambda_cases PYTHON [PYTHON ...]
"""

import json
import subprocess
import sys
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).with_name("lambda_bytecode")
EXPRESSIONS = {
    "mish(x)": ("mish", ()),
    "tf.nn.relu(x)": ("relu", ()),
    "x * K.tanh(K.softplus(x))": ("mish", ()),
    "x * tf.math.tanh(tf.math.log(1 + tf.exp(x)))": ("mish", ()),
    "tf.sigmoid(x) * x": ("swish", ()),
    "K.relu(x, max_value=6)": ("relu6", ()),
    "tf.nn.relu6(x + 3) / 6": ("hard_sigmoid", ()),
    "x * tf.nn.relu6(x + 3.) / 6.": ("hard_swish", ()),
    "x * (K.relu(x + 3.0, max_value=6.0) / 6.0)": ("hard_swish", ()),
    "tf.nn.leaky_relu(x, alpha=0.1)": ("slope", (0.1,)),
    "x / 255.": ("scale", (1 / 255,)),
    "x * 2": ("scale", (2,)),
    "tf.split(x, num_or_size_splits=groups, axis=-1)[group_id]": ("group", (2, 1)),
    "tf.split(x, groups, axis=-1, name='route')[group_id]": ("group", (2, 1)),
    "tf.split(x, half, 3)[groups]": ("group", (4, 2)),
    "x[:, :, :, 0:half]": ("channels", (0, 4)),
    "x[..., :half]": ("channels", (0, 4)),
    "x[..., half:]": ("channels", (4, None)),
    "x[:, 1::2, ::2, :]": ("cells", (1, 0)),
    "x[..., 0::2, 1::2, :]": ("cells", (0, 1)),
}
NEAR_MISSES = [
    *("K.sigmoid(x * x)", "x + K.sigmoid(x)", "x * K.softplus(K.tanh(x))", "K.hard_sigmoid(x)"),
    *("mish(-x)", "mish(+x)", "mish(~x)", "mish(not x)", "-mish(x)", "mish(*x)", "mish([x])", "mish((x,))"),
    *("mish(x.T)", "(mish, x)", "other.mish(x)", "x.K.sigmoid(x)", "K(x).sigmoid", "mish(x) if K else x"),
    *("x @ K.sigmoid(x)", "x * K.sigmoid(y)", "x * K.tanh(K.softplus)(x)", "K.sigmoid(x, x * 1)"),
    *("255. / x", "x / 255 - 1", "x // 255", "x % 255", "x ** 2", "x - 2", "x + 2", "x << 2", "x > 2"),
    *("x[2] * 2", "x * '2'", "x * True", "x / 0", "[x * 2]", "x * 2j"),
    *("K.relu(x, 6)", "K.relu(x, alpha=6)", "K.relu(x, max_value=5)", "tf.nn.leaky_relu(x, name=0.1)"),
    *("tf.nn.relu6(x - 3) / 6", "x * tf.nn.relu6(x + 3) / 5", "x * tf.nn.relu6(x) + 3 / 6"),
    *("x[:, half:]", "x[half:]", "x[..., half:, :]", "x[..., half, None]", "x[..., None, half]"),
    *("x[..., ::half]", "x[..., 0, half]", "x[:, :, None, None, half:]"),
    *("x[:, ::2, ::2]", "x[::2, ::2, :]", "x[:, ::2, :, ::2]", "x[:, 1:2, ::2, :]", "x[:, 2::2, ::2, :]"),
    *("x[..., 1, None, 2, ::2, :]", "x[:, ::2, ::2, ::-1]"),
    *("tf.split(x, groups, axis=1)[group_id]", "tf.split(x, groups)[group_id]"),
    *("tf.split(x, groups, -1)[group_id] * 2", "tf.split(x, group_id, -1)[groups]"),
]
NAMED_FUNCTIONS = {
    "def mish(x): return tf.multiply(x, K.tanh(K.softplus(x)))": ("mish", ()),
    "def channel_shuffle(x, groups=4): return shuffle(x, groups)": ("shuffle", (4,)),
    "def swish(x, beta=2): return x * K.sigmoid(beta * x)": None,
    "def swish(x, beta=1.): return x * K.sigmoid(beta * x)": ("swish", ()),
    "def swish(x): return x / (1 + K.exp(-x))": ("swish", ()),
    "def hard_sigmoid(x): return layers.ReLU(6.)(x + 3.) * (1. / 6.)": ("hard_sigmoid", ()),
    "def hard_swish(x): return x * hard_sigmoid(x)": ("hard_swish", ()),
    # Decompiled, and not what the name says.
    "def mish(x): return x * K.sigmoid(x)": ("swish", ()),
    "def mish(x): return x * K.tanh(K.softplus(x)) - 1": None,
    "def mish(x): return x * K.tanh(K.softplus(x)) ** 2": None,
    "def mish(x): return K.minimum(x * K.tanh(K.softplus(x)), 20)": None,
    "def mish(x): return tf.nn.gelu(x)": None,
    "def hard_swish(x): return x * K.hard_sigmoid(x)": None,
    "def channel_shuffle(x): return x * x": None,
    # Not decompiled, so identified by the name or the arguments.
    "def mish(x): return Multiply()([x, K.tanh(K.softplus(x))])": ("mish", ()),
    "def route(x): assert groups; return tf.split(x, groups, -1)[group_id]": ("group", (2, 1)),
}
CASES = {
    **{f"f = lambda x: {expression}": expected for expression, expected in EXPRESSIONS.items()},
    **{f"f = lambda x: {expression}": None for expression in NEAR_MISSES},
    **NAMED_FUNCTIONS,
    "f = lambda y: x * K.sigmoid(y)": None,
    "f = lambda x, y=2: y * K.sigmoid(x)": None,
    "f = lambda *x: mish(x)": None,
    "def relu(x): return tf.nn.relu6(x)": ("relu6", ()),
    "def f(x): y = x * 2; return x * K.sigmoid(y)": None,
    "def f(x): x = x * 2; return x * K.sigmoid(x)": None,
    "def f(x): y = K.sigmoid(x); return y * x": ("swish", ()),
    "def f(x): " + "x = x * x; " * 40 + "return x": None,
    "def f(x): y = 0; import tensorflow as tf; y = tf.split(x, groups, axis=-1); return y[group_id]": (
        "group",
        (2, 1),
    ),
}
# Runs on Python 2.7 and later. The file name is fixed so that co_filename holds no local path.
_SERIALIZE_SCRIPT = r"""
import base64, json, marshal, re, sys
functions = {}
for source in json.load(sys.stdin):
    name = re.match(r"(?:def )?(\w+)", source).group(1)
    module = "def create(groups=2, group_id=1, half=4):\n    %s\n    return %s" % (source, name)
    namespace = {}
    try:
        exec(compile(module, "model.py", "exec"), namespace)
    except SyntaxError:  # Python 2.7 has no @ operator.
        functions[source] = ["", None, None]
        continue
    function = namespace["create"]()
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    closure = [cell.cell_contents for cell in function.__closure__ or []]
    functions[source] = [code, function.__defaults__, closure or None]
print(json.dumps(["%d.%d" % sys.version_info[:2], functions]))
"""


def write_fixture(python):
    """Serialize every case as Keras does, with the interpreter `python`, to one JSON line each."""
    output = subprocess.check_output([python, "-c", _SERIALIZE_SCRIPT], input=json.dumps([*CASES]), text=True)
    version, functions = json.loads(output)
    lines = (json.dumps([source, functions[source]]) + "\n" for source in CASES)
    (FIXTURE_DIRECTORY / f"{version}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    for interpreter in sys.argv[1:]:
        write_fixture(interpreter)

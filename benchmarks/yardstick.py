"""Time a small two-stage U-Net on ONNX Runtime, file to mask, on one thread.

The network has the published size and shape of the little W-Net (Galdran et al., 2022) and
random weights: it stands in for that peer's cost and says nothing about accuracy.

python -m benchmarks.yardstick SIZE IMAGE...    prints the median CPU seconds per image

It needs the `benchmarks` extra.
"""

import statistics
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """An ONNX graph under construction; each method returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list = []
        self.weights: list = []
        self.rng = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def weight(self, *shape: int, mean: float = 0.0) -> str:
        name = f"w{len(self.weights)}"
        values = self.rng.normal(mean, 0.1, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def conv(self, x: str, wide_in: int, wide_out: int, side: int) -> str:
        kernel = self.weight(wide_out, wide_in, side, side)
        return self.op("Conv", x, kernel, self.weight(wide_out), pads=[side // 2] * 4)

    def layer(self, x: str, wide_in: int, wide_out: int) -> str:
        x = self.op("Relu", self.conv(x, wide_in, wide_out, 3))
        moments = [self.weight(wide_out, mean=mean) for mean in (1, 0, 0, 1)]
        return self.op("BatchNormalization", x, *moments)

    def block(self, x: str, wide_in: int, wide_out: int) -> str:
        deep = self.layer(self.layer(x, wide_in, wide_out), wide_out, wide_out)
        return self.op("Add", deep, self.conv(x, wide_in, wide_out, 1))

    def unet(self, x: str, wide_in: int) -> str:
        x = self.block(x, wide_in, 8)
        skips = []
        for wide in (8, 16):
            skips.append((x, wide))
            x = self.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
            x = self.block(x, wide, 2 * wide)
        for skip, wide in reversed(skips):
            x = self.op("ConvTranspose", x, self.weight(2 * wide, wide, 2, 2), strides=[2, 2])
            x = self.op("Concat", x, self.layer(skip, wide, wide), axis=1)
            x = self.block(x, 2 * wide, wide)
        return self.conv(x, 8, 1, 1)


def network() -> onnxruntime.InferenceSession:
    graph = Graph()
    first = graph.unet("x", 3)
    last = graph.unet(graph.op("Concat", "x", first, axis=1), 4)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, wide, "h", "w"])]
        for name, wide in (("x", 3), (last, 1))
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "yardstick", *ends, graph.weights),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def seconds(net: onnxruntime.InferenceSession, path: Path, size: int) -> float:
    start = time.process_time()
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    small = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    logit = net.run(None, {"x": cv2.dnn.blobFromImage(small, 1 / 255)})[0][0, 0]
    cv2.compare(cv2.resize(logit, image.shape[1::-1]), 0, cv2.CMP_GT)
    return time.process_time() - start


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    size, paths = int(sys.argv[1]), [Path(name) for name in sys.argv[2:]]
    cv2.setNumThreads(1)
    net = network()
    seconds(net, paths[0], size)
    print(f"{statistics.median(seconds(net, path, size) for path in paths):.4f}")


if __name__ == "__main__":
    main()

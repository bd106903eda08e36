"""A stage of the exact engine as one graph, which OpenVINO compiles for a CPU.

The graph is an ordinary padded network over a window that holds a tile and its halo. Its padding
spoils only pixels outside the tile. The window's size is fixed, because only then does OpenVINO
take channels-last arrays as they lie.
"""

import threading
from collections.abc import Mapping

import numpy as np

from stainplex.imaging.tiling import Box
from stainplex.nets.layers import IMAGE, Add, Conv, Layer, PixelShuffle
from stainplex.nets.quiet_openvino import compile_for_cpu, openvino
from stainplex.staining.inference.kernels import Kernel
from stainplex.staining.inference.schedule import Stage

ops = openvino.opset13

CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class CompiledStage:
    """Runs a stage's `body`. Each thread compiles a copy of its own, when it first needs one."""

    def __init__(self, stage: Stage, kernels: Mapping[str, Kernel], precision: str) -> None:
        self._stage, self._kernels, self._precision = stage, kernels, precision
        self._window = stage.window(stage.whole_tile)
        self._thread = threading.local()

    def window(self, tile: Box) -> Box:
        """The pixels of the image that the graph covers when it computes a tile."""
        return self._window._replace(x=self._window.x + tile.x, y=self._window.y + tile.y)

    def inputs(self) -> dict[str, np.ndarray]:
        """This thread's arrays (h, w, channels) over the window, to be filled before `run`."""
        request = self._request()
        return {port.any_name: request.get_tensor(port).data[0] for port in request.model_inputs}

    def run(self) -> dict[str, np.ndarray]:
        """Compute the stage's outputs over the window. The network's own output is uint8."""
        request, results = self._request(), {}
        for port in request.model_outputs:
            array = np.empty(tuple(port.shape), port.element_type.to_dtype())
            request.set_tensor(port, openvino.Tensor(array, shared_memory=True))
            is_planar = port.any_name == self._stage.architecture.output
            results[port.any_name] = (array.transpose(CHANNELS_LAST) if is_planar else array)[0]
        request.infer(share_outputs=True)
        return results

    def _request(self) -> openvino.InferRequest:
        if not hasattr(self._thread, "request"):
            model = compile_for_cpu(self._graph(), precision=self._precision)
            self._thread.request = model.create_infer_request()
            for tensor in self._thread.request.input_tensors:
                tensor.data[:] = 0  # A small tile fills only a part, and NaN would slow the rest.
        return self._thread.request

    def _graph(self) -> openvino.Model:
        parameters = {name: self._parameter(name) for name in self._stage.body_inputs}
        sources = {name: _as_float(parameter) for name, parameter in parameters.items()}
        maps = {name: ops.transpose(source, CHANNELS_FIRST) for name, source in sources.items()}
        for layer in self._stage.body:
            inputs = [maps[name] for name in layer.inputs]
            if isinstance(layer, Conv) and len(inputs) > 1 and sources.keys() >= {*layer.inputs}:
                # Joined channels-first, OpenVINO would transpose each of them and then the result.
                joined = ops.concat([sources[name] for name in layer.inputs], 3)
                inputs = [ops.transpose(joined, CHANNELS_FIRST)]
            maps[layer.name] = self._layer(layer, inputs)
        made = (layer.name for layer in self._stage.body if layer.name in self._stage.outputs)
        return openvino.Model(
            [self._result(name, maps[name]) for name in made], [*parameters.values()]
        )

    def _parameter(self, name: str) -> openvino.Node:
        architecture = self._stage.architecture
        box = self._window.reduced(architecture.scales[name])
        shape = 1, box.height, box.width, architecture.channels[name]
        return _named(ops.parameter(shape, np.uint8 if name == IMAGE else np.float32), name)

    def _result(self, name: str, x: openvino.Node) -> openvino.Node:
        if name != self._stage.architecture.output:
            return _named(ops.transpose(x, CHANNELS_LAST), name)
        levels = ops.round(ops.multiply(ops.clamp(x, 0, 1), np.float32(255)), "half_to_even")
        return _named(ops.convert(levels, np.uint8), name)

    def _layer(self, layer: Layer, inputs: list[openvino.Node]) -> openvino.Node:
        if isinstance(layer, Conv):
            joined = ops.concat(inputs, 1) if len(inputs) > 1 else inputs[0]
            return _activated(_convolved(joined, self._kernels[layer.name]), layer.slope)
        if isinstance(layer, Add):
            return _activated(sum(inputs[1:], inputs[0]), layer.slope)
        if isinstance(layer, PixelShuffle):
            return ops.depth_to_space(inputs[0], "blocks_first", 2)
        return ops.sigmoid(inputs[0])


def _as_float(x: openvino.Node) -> openvino.Node:
    """The image is converted flat, as OpenVINO would otherwise transpose it there and back."""
    if x.get_element_type() == openvino.Type.f32:
        return x
    flat = ops.convert(ops.reshape(x, [1, 1, -1], False), np.float32)
    return ops.reshape(flat, list(x.shape), False)


def _convolved(x: openvino.Node, kernel: Kernel) -> openvino.Node:
    if kernel.step == "up":  # as in `nets.layer_net.convolve_doubled`
        spread = ops.convolution_backprop_data(x, _constant(kernel.transposed_weight), [2, 2])
        sums = np.ones((len(kernel.bias), 1, 1, 2, 2), np.float32)
        x = ops.group_convolution(spread, sums, [1, 1], [0, 0], [0, 0], [1, 1])
    else:
        pads = [kernel.weight.shape[-1] // 2] * 2
        x = ops.convolution(x, _constant(kernel.weight), [kernel.stride] * 2, pads, pads, [1, 1])
    return ops.add(x, kernel.bias[None, :, None, None])


def _constant(array: np.ndarray) -> openvino.Node:
    return openvino.op.Constant(array)  # `ops` would first make a list of it.


def _activated(x: openvino.Node, slope: float) -> openvino.Node:
    if slope == 1:
        return x
    return ops.prelu(x, np.array([slope], np.float32)) if slope else ops.relu(x)


def _named(node: openvino.Node, name: str) -> openvino.Node:
    node.output(0).set_names({name})
    return node

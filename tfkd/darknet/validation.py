"""Whether a network's layers fit together, and stay within the limits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tfkd.darknet.costs import count_parameters
from tfkd.darknet.network import IMAGE, Conv, Dinov2, MaxPool, Network, Route, Shape, Upsample, Yolo
from tfkd.errors import UserError

MAX_LAYERS = 1000
MAX_SIDE = 8192
MAX_CHANNELS = 1 << 16
MAX_WINDOW = 255
MAX_PARAMETERS = 250_000_000
MAX_TENSOR_VALUES = 1 << 30


class Fault(NamedTuple):
    layer: int  # IMAGE where the input or the whole network is at fault
    key: str  # the cfg key to change, if there is one
    cause: str


def first_fault(network: Network) -> Fault | None:
    """Each check may rely on all those before it, so only the first fault is meaningful."""
    return next(_faults(network), None)


def _faults(network: Network) -> Iterator[Fault]:
    yield from _input_faults(network)
    for index in range(len(network.layers)):
        yield from _tensor_faults(network, index)
        yield from _layer_faults(network, index)
    if not network.yolos:
        yield Fault(IMAGE, "", "the network has no [yolo] section, so it detects nothing. Is the file complete?")
    if (count := count_parameters(network)) > MAX_PARAMETERS:
        yield Fault(IMAGE, "", f"the network has {count:,} parameters; the limit is {MAX_PARAMETERS:,}.")


def _input_faults(network: Network) -> Iterator[Fault]:
    if network.channels not in (1, 3):
        yield Fault(IMAGE, "channels", f"the input has {network.channels} channels. Use 1 for grey or 3 for colour.")
    for key, side in (("width", network.width), ("height", network.height)):
        if not 1 <= side <= MAX_SIDE:
            yield Fault(IMAGE, key, f"the input's {key} is {side}. It must be from 1 to {MAX_SIDE}.")


def _tensor_faults(network: Network, index: int) -> Iterator[Fault]:
    shape, sources = network.shapes[index], network.inputs_of(index)
    if any(source != IMAGE and isinstance(network.layers[source], Yolo) for source in sources):
        yield Fault(index, "layers", f"layer {index} reads a [yolo] layer. Use a [route] to a layer before the head.")
    if min(shape.height, shape.width) < 1:
        yield Fault(index, "", f"layer {index} has no pixels left. Use a larger input.")
    if shape.channels > MAX_CHANNELS:
        yield Fault(index, "filters", f"layer {index} has {shape.channels:,} channels; the limit is {MAX_CHANNELS:,}.")
    if math.prod(shape) > MAX_TENSOR_VALUES:
        yield Fault(index, "", f"layer {index} outputs more than the limit of {MAX_TENSOR_VALUES:,} values.")
    sizes = dict.fromkeys(_size(network.shapes[source]) for source in sources)
    if len(sizes) > 1:
        cause = f"layer {index} joins layers of different sizes, {' and '.join(list(sizes)[:2])}."
        yield _size_fault(network) or Fault(index, "", f"{cause} Check the layers that it names.")


def _layer_faults(network: Network, index: int) -> Iterator[Fault]:
    widths = [network.shapes[source].channels for source in network.inputs_of(index)]
    match layer := network.layers[index]:
        case Conv(size=size) | MaxPool(size=size) if size > MAX_WINDOW:
            yield Fault(index, "size", f"size={size} is over the limit of {MAX_WINDOW}.")
        case Conv(filters=filters, groups=groups) if filters % groups or widths[0] % groups:
            yield Fault(index, "groups", f"groups={groups} must divide the {widths[0]} inputs and {filters} filters.")
        case MaxPool(size=size, padding=padding) if padding > 2 * (size - 1):
            yield Fault(index, "padding", f"padding={padding} leaves windows of size {size} with no pixel in them.")
        case Route(groups=groups) if any(width % groups for width in widths):
            yield Fault(index, "groups", f"groups={groups} must divide the channels of each layer that is routed.")
        case Dinov2() if any(isinstance(other, Dinov2) for other in network.layers[:index]):
            yield Fault(index, "", "a network has one [dinov2]. List more blocks there, and [route] to it.")
        case Dinov2() if fault := _size_fault(network):
            yield fault
        case Yolo():
            yield from _head_faults(network, index, layer)


def _head_faults(network: Network, index: int, yolo: Yolo) -> Iterator[Fault]:
    shape = network.shapes[index]
    if index - 1 not in network.convolutions:
        yield Fault(index, "", "[yolo] must follow a [convolutional] section.")
    if yolo.classes != network.class_count:
        yield Fault(index, "classes", f"classes={yolo.classes}, but the first [yolo] has {network.class_count}.")
    if shape.channels != yolo.filters:
        need = f"{len(yolo.mask)} anchors and {yolo.classes} classes need filters={yolo.filters}"
        yield Fault(index - 1, "filters", f"this head has {shape.channels} filters, but its {need}.")
    stride = network.stride_of(index)
    if (shape.width * stride, shape.height * stride) != (network.width, network.height):
        cause = f"the head's {_size(shape)} cells do not tile the input. Check the strides and padding before it."
        yield _size_fault(network) or Fault(index, "", cause)


def _size_fault(network: Network) -> Fault | None:
    """The fault of an input size that the strides do not divide, naming the nearest that they do."""
    step = _size_step(network)
    if step > MAX_SIDE or not (network.width % step or network.height % step):
        return None
    below, above = (
        "x".join(str(max(step, rounded(side / step) * step)) for side in (network.width, network.height))
        for rounded in (math.floor, math.ceil)
    )
    nearest = " or ".join(dict.fromkeys((below, above)))
    cause = f"the input is {_size(network.shapes[IMAGE])}, but this network needs multiples of {step}. Use {nearest}."
    return Fault(IMAGE, "width" if network.width % step else "height", cause)


def _size_step(network: Network) -> int:
    strides = {IMAGE: 1}
    for index, layer in enumerate(network.layers):
        strides[index] = strides[network.inputs_of(index)[0]]
        if isinstance(layer, Conv | MaxPool):
            strides[index] *= layer.stride
        elif isinstance(layer, Dinov2):
            strides[index] = layer.STRIDE
        elif isinstance(layer, Upsample):
            strides[index] = max(1, strides[index] // layer.stride)
    return math.lcm(*strides.values())


def _size(shape: Shape) -> str:
    return f"{shape.width}x{shape.height}"


def require_freezable(network: Network, layers: int) -> None:
    if layers >= (head := min(network.yolos)):
        raise UserError(f"frozen = {layers} would keep the first head from learning. Give at most {head - 1}.")

"""Students written in a line, so that many shapes can be compared.

s16  the stem: 16 filters at stride 4      c16  a 3×3 convolution      p16  a 1×1 convolution
d16  halves the size                       r16  a residual block, 16 wide inside
u    doubles the size, and joins the backbone's layer of that size     h    a head with two anchors
a    as u, but adds that layer, which takes less RAM
"""

ANCHORS_PER_HEAD = 2


def cfg_of(shape: str) -> str:
    sections: list[str] = []
    backbone: dict[int, int] = {}  # its last layer at each stride
    words, stride, width, heads_left = shape.split(), 4, 0, shape.count("h")
    count = ANCHORS_PER_HEAD * heads_left
    anchors = ", ".join(f"{8 * side},{8 * side}" for side in range(1, count + 1))  # training fits them to the data
    for word in words:
        kind, filters = word[0], int(word[1:] or 0)
        if kind == "r":
            sections += [_convolution(filters, 3), _convolution(width, 3), "[shortcut]\nfrom=-3\nactivation=linear"]
        elif kind in "ua":
            stride //= 2
            join = "[route]\nlayers=-1,{}" if kind == "u" else "[shortcut]\nfrom={}\nactivation=linear"
            sections += ["[upsample]\nstride=2", join.format(backbone[stride])]
        elif kind == "h":
            heads_left -= 1
            mask = ",".join(str(ANCHORS_PER_HEAD * heads_left + one) for one in range(ANCHORS_PER_HEAD))
            sections += [
                f"[convolutional]\nfilters={6 * ANCHORS_PER_HEAD}\nsize=1\nstride=1\npad=1\nactivation=linear",
                f"[yolo]\nmask={mask}\nanchors={anchors}\nclasses=1\nnum={count}\nscale_x_y=2",
                *["[route]\nlayers=-3"] * (heads_left > 0),
            ]
        else:
            if kind == "d":
                backbone[stride], stride = len(sections) - 1, 2 * stride
            size, step = {"s": (6, 4), "c": (3, 1), "p": (1, 1), "d": (2 if stride == 32 else 4, 2)}[kind]
            sections.append(_convolution(width := filters, size, step))
    return "\n\n".join(["[net]\nwidth=320\nheight=256\nchannels=3", *sections]) + "\n"


def _convolution(filters: int, size: int, stride: int = 1) -> str:
    keys = f"filters={filters}\nsize={size}\nstride={stride}\npadding={(size - stride) // 2}"
    return f"[convolutional]\nbatch_normalize=1\n{keys}\nactivation=relu"

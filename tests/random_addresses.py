"""Writes a PTX kernel from a seed, whose addresses come from random arithmetic under random branches and loops."""

import random

LIMIT = 1 << 11
"""Every index lies below this."""
BYTES = 16 * LIMIT + 64
BLOCKS = (64, 1, 1), (96, 1, 1), (32, 3, 1), (16, 4, 1), (48, 2, 1), (8, 4, 2), (40, 1, 1), (5, 1, 1), (1, 1, 1)
_TYPES = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}
_DATA = {8: "{%v0, %v1}", 16: "{%v0, %v1, %v2, %v3}"}


class _Writer:
    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], 0
        self.bounds = {}
        """The registers that are defined here, each with a number above its values."""
        self.variables = []
        """Those that may be written again, with any value below 256."""

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, bound, opcode, *operands):
        self.lines.append(f"{opcode} {(result := self.name('%r'))}, {', '.join(map(str, operands))};")
        if bound > LIMIT:
            return self.emit(64, "and.b32", result, 63)
        self.bounds[result] = bound
        return result

    def pick(self):
        known = list(self.bounds)
        return self.random.choice(self.random.choice([known, known[-4:], known[:2], self.variables or known]))

    def small(self):
        return value if self.bounds[value := self.pick()] <= 256 else self.emit(256, "and.b32", value, 255)

    def condition(self):
        comparison, flag = self.random.choice(["lt", "ge", "ne"]), self.name("%p")
        self.lines.append(f"setp.{comparison}.u32 {flag}, {self.pick()}, {self.random.choice([1, 2, 5, 16, 32, 50])};")
        return flag

    def arithmetic(self):
        first, second, shift = self.pick(), self.pick(), self.random.randrange(1, 7)
        number = self.random.choice([1, 2, 3, 4, 7, 8, 24, 31, 32, 33, 64, 96])
        own, other = self.bounds[first], self.bounds[second]
        match self.random.randrange(14):
            case 0 | 1:
                self.emit(own + other, "add.s32", first, second)
            case 2:
                self.emit(own + number, "sub.s32", own + number - 1, first)
            case 3:
                self.emit(own * number + other, "mad.lo.s32", first, number, second)
            case 4:
                self.emit(own * other, "mul.lo.s32", first, second)
            case 5:
                self.emit(own << shift, "shl.b32", first, shift)
            case 6:
                self.emit(own, self.random.choice(["shr.u32", "shr.s32", "div.u32", "rem.s32"]), first, shift)
            case 7 | 8:
                opcode, operand = (
                    self.random.choice(["and.b32", "or.b32", "xor.b32"]),
                    self.random.choice([second, number]),
                )
                self.emit(
                    1 << (max(own, self.bounds.get(operand, number + 1)) - 1).bit_length(), opcode, first, operand
                )
            case 9:
                self.emit(8, "bfe.u32", first, shift, 3)
            case 10:
                self.emit(max(own, other), self.random.choice(["min.u32", "max.s32"]), first, second)
            case 11:
                self.emit(max(own, other), "selp.b32", first, second, self.condition())
            case 12:
                self.lines.append(f"mad.wide.u32 {(address := self.name('%d'))}, {first}, 1, %source;")
                self.emit(256, "ld.global.u8", f"[{address}]")
            case 13:
                self.lines.append(f"mov.b32 {(variable := self.name('%r'))}, {self.small()};")
                self.bounds[variable] = 256
                self.variables.append(variable)

    def assignment(self):
        if self.variables:
            guard = f"@{self.condition()} " * (self.random.random() < 0.3)
            self.lines.append(f"{guard}mov.b32 {self.random.choice(self.variables)}, {self.small()};")

    def access(self):
        width, index = self.random.choice([1, 2, 4, 4, 4, 8, 16]), self.pick()
        guard = f"@{self.condition()} " * (self.random.random() < 0.3)
        if (space := self.random.choice(["global", "shared"])) == "global":
            self.lines.append(f"mad.wide.s32 {(address := self.name('%d'))}, {index}, {width}, %goal;")
        else:
            self.lines.append(f"mad.lo.s32 {(address := self.name('%r'))}, {index}, {width}, %tile;")
        for _ in range(self.random.choice([1, 1, 2])):
            place, data = f"[{address}+{width * self.random.choice([0, 0, 1, 2])}]", _DATA.get(width, "%v0")
            forms = [f"ld.{space}.{_TYPES[width]} {data}, {place};", f"st.{space}.{_TYPES[width]} {place}, {data};"]
            self.lines.append(guard + self.random.choice(forms + [f"red.{space}.or.b32 {place}, %v0;"] * (width == 4)))

    def branch(self, depth):
        other, end = self.name("L"), self.name("L")
        self.lines.append(f"@{self.condition()} bra {other};")
        self.body(depth, 4)
        self.lines += [f"bra {end};", f"{other}:"]
        self.body(depth, self.random.choice([0, 3]))
        self.lines.append(f"{end}:")

    def loop(self, depth):
        """Its counter outlives it."""
        step, again, flag = self.random.choice([1, 8, 32]), self.name("L"), self.name("%p")
        start, trips = self.small(), self.emit(4, "and.b32", self.pick(), 3)
        end, counter = (
            self.emit(256 + 4 * step, "mad.lo.s32", trips, step, start),
            self.emit(256 + 5 * step, "mov.b32", start),
        )
        self.lines += [f"{again}:", '.pragma "nounroll";']
        self.body(depth, 5)
        self.lines += [f"add.s32 {counter}, {counter}, {step};", f"setp.le.u32 {flag}, {counter}, {end};"]
        self.lines.append(f"@{flag} bra {again};")

    def body(self, depth, length):
        outside = dict(self.bounds), list(self.variables)
        for _ in range(length):
            simple = [self.arithmetic] * 5 + [self.access] * 4 + [self.assignment]
            nested = [lambda: self.branch(depth + 1), lambda: self.loop(depth + 1)] * (depth < 2)
            self.random.choice(simple + nested)()
        self.bounds, self.variables = outside


def random_kernel(seed):
    """Gives the text and the shape of its block. It takes bytes to read, memory to access, a number and counters."""
    writer = _Writer(seed)
    block = writer.random.choice(BLOCKS)
    x, y = (writer.emit(size, "mov.u32", f"%tid.{axis}") for axis, size in zip("xy", block, strict=False))
    row = writer.emit(4, "mov.u32", "%ctaid.x")
    writer.emit(400, "mad.lo.s32", row, writer.emit(100, "mov.u32", "%ntid.x"), x)
    writer.emit(200, "mad.lo.s32", y, block[0], x)
    writer.emit(8, "ld.param.u32", "[number]")
    writer.body(0, 30)
    names, statements = writer.names + 1, "\n".join(writer.lines)
    text = f"""
.version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u64 source, .param .u64 goal, .param .u64 number, .param .u64 counters)
{{
.reg .b32 %r<{names}>, %v<4>, %tile;
.reg .b64 %d<{names}>, %source, %goal;
.reg .pred %p<{names}>;
.shared .align 128 .b8 tile[{BYTES}];
ld.param.u64 %source, [source];
ld.param.u64 %goal, [goal];
mov.u32 %tile, tile;
{statements}
ret;
}}
"""
    return text, block

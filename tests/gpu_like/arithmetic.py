"""Rewrites SPIR-V to compute as GPUs may. Mesa's CPU drivers flush subnormals already."""

import re
import subprocess

_INLINE = "--merge-return", "--inline-entry-points-exhaustive", "--eliminate-dead-functions", "--ssa-rewrite"
_TYPES = {"%float": "%double", **{f"%v{n}float": f"%v{n}double" for n in (2, 3, 4)}}


def _run(*command, data):
    return subprocess.run([*command, "-", "-o", "-"], input=data, stdout=subprocess.PIPE, check=True).stdout


def loosened(code):
    text = _run("spirv-dis", "--no-indent", data=_run("spirv-opt", *_INLINE, data=code)).decode()
    text = _ignoring_nan(_fusing(_inexact(_with_declarations(text))))
    return _run("spirv-as", "--target-env", "spv1.3", data=text.encode())


def _with_declarations(text):
    """A 1 of each type of float, and its type of double."""
    lines = [
        "%double = OpTypeFloat 64",
        "%one_float = OpConstant %float 1",
        "%under_one = OpConstant %float 0.99999994",
    ]
    for n in re.findall(r"^%v(\d)float = ", text, re.MULTILINE):
        lines.append(f"%v{n}double = OpTypeVector %double {n}")
        lines.append(f"%one_v{n}float = OpConstantComposite %v{n}float" + " %one_float" * int(n))
    if "%float = " not in text:
        return text
    text = text.replace("OpCapability Shader", "OpCapability Shader\nOpCapability Float64")
    return text.replace("%main = OpFunction", "\n".join([*lines, "%main = OpFunction"]))


def _inexact(text):
    """a / b is a * (1 / b), and a square root is a bit too small."""
    text = re.sub(
        r"(%\w+) = OpFDiv %((?:v\d)?float) (%\w+) (%\w+)",
        r"\1_inverse = OpFDiv %\2 %one_\2 \4\n\1 = OpFMul %\2 \3 \1_inverse",
        text,
    )
    for kind, multiply in (("float", "OpFMul"), (r"v\dfloat", "OpVectorTimesScalar")):
        root = rf"(%\w+) = OpExtInst (%{kind}) (%\w+ Sqrt %\w+)"
        text = re.sub(root, rf"\1_exact = OpExtInst \2 \3\n\1 = {multiply} \2 \1_exact %under_one", text)
    return text


def _fusing(text):
    """A product that is added to something is not rounded first."""
    found = re.findall(r"(%\w+) = (OpFMul|OpVectorTimesScalar) %\w+ (%\w+) (%\w+)", text)
    products = {name: rest for name, *rest in found}

    def fused(match):
        name, operation, kind, *terms = match.groups()
        if kind not in _TYPES or not products.keys() & terms:
            return match[0]
        wide, lines = _TYPES[kind], []
        for side, term in zip("ab", terms, strict=True):
            if term in products:
                multiply, left, right = products[term]
                lines.append(f"{name}_{side}0 = OpFConvert {wide} {left}")
                lines.append(f"{name}_{side}1 = OpFConvert {wide if multiply == 'OpFMul' else '%double'} {right}")
                lines.append(f"{name}_{side} = {multiply} {wide} {name}_{side}0 {name}_{side}1")
            else:
                lines.append(f"{name}_{side} = OpFConvert {wide} {term}")
        lines.append(f"{name}_wide = {operation} {wide} {name}_a {name}_b")
        return "\n".join([*lines, f"{name} = OpFConvert {kind} {name}_wide"])

    return re.sub(r"(%\w+) = (OpFAdd|OpFSub) (%\w+) (%\w+) (%\w+)", fused, text)


def _ignoring_nan(text):
    """As on a driver that cannot be asked to respect it: any comparison with NaN holds, and min and max drop it."""
    text = re.sub(r"OpExecutionMode %main SignedZeroInfNanPreserve 32\n", "", text)
    return re.sub(r" F(Min|Max|Clamp) ", r" N\1 ", text.replace("OpFOrd", "OpFUnord"))

"""A check against docs/operators.md of onnx-tensorrt, in which these rows hold from 10.3 (JetPack 6) to 11.5."""

from onnx import TensorProto, helper

from paddleseg_ext.export.graph_edits import get_tensor_types

_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16}
_NUMBERS = _FLOATS | {TensorProto.INT32, TensorProto.INT64}
_ROWS = {
    "Abs AveragePool BatchNormalization Ceil Clip Conv ConvTranspose Erf Exp Floor Gemm GlobalAveragePool "
    "GlobalMaxPool HardSigmoid HardSwish LayerNormalization LeakyRelu MatMul MaxPool Pow Resize Sigmoid Softmax "
    "Sqrt Tanh": _FLOATS,
    "Add ArgMax Div Equal Max Min Mod Mul Pad Range ReduceMax ReduceMean ReduceSum Relu Sub": _NUMBERS,
    "Concat Constant ConstantOfShape Expand Flatten Gather Identity Reshape Shape Slice Split Squeeze Tile Transpose "
    "Unsqueeze Where": _NUMBERS | {TensorProto.BOOL},
    "Cast": _NUMBERS | {TensorProto.BOOL, TensorProto.UINT8},
}
_SUPPORTED_TYPES = {operator: types for operators, types in _ROWS.items() for operator in operators.split()}
_SUPPORTED_ATTRIBUTES = {
    ("Resize", "mode"): [b"nearest", b"linear"],
    ("Resize", "coordinate_transformation_mode"): [
        b"half_pixel",
        b"pytorch_half_pixel",
        b"asymmetric",
        b"align_corners",
    ],
    ("Resize", "antialias"): [0],
    ("AveragePool", "dilations"): [[1, 1]],
    ("MaxPool", "dilations"): [[1, 1]],
}


def find_tensorrt_violations(model):
    """Return a description of each node that the table excludes, by its operator, types or restrictions."""
    types = get_tensor_types(model)
    constants = {tensor.name for tensor in model.graph.initializer}
    outputs = {output.name for output in model.graph.output}
    violations = []
    for node in model.graph.node:
        if node.domain or node.op_type not in _SUPPORTED_TYPES:
            violations.append(f"{node.op_type} is not in the table")
            continue
        data_type = types[node.input[0] if node.input else node.output[0]]
        if data_type not in _SUPPORTED_TYPES[node.op_type]:
            violations.append(f"{node.op_type} takes no {TensorProto.DataType.Name(data_type)}")
        if types[node.output[0]] == TensorProto.UINT8 and node.output[0] not in outputs:
            violations.append(f"{node.op_type} makes an intermediate UINT8 tensor")
        if node.op_type.startswith("Reduce") and not constants.issuperset(node.input[1:]):
            violations.append(f"{node.op_type} has axes that are not an initializer")
        if node.op_type == "MaxPool" and len(node.output) > 1:
            violations.append("MaxPool has an Indices output")
        for attribute in node.attribute:
            supported_values = _SUPPORTED_ATTRIBUTES.get((node.op_type, attribute.name))
            if supported_values and helper.get_attribute_value(attribute) not in supported_values:
                violations.append(f"{node.op_type} has an unsupported {attribute.name}")
    return violations

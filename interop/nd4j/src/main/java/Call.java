import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.ops.BaseTransformBoolOp;
import org.nd4j.linalg.api.ops.BaseTransformFloatOp;
import org.nd4j.linalg.api.ops.BaseTransformOp;
import org.nd4j.linalg.api.ops.CustomOp;
import org.nd4j.linalg.api.ops.DynamicCustomOp;
import org.nd4j.linalg.api.ops.Op;
import org.nd4j.linalg.api.ops.ReduceOp;
import org.nd4j.linalg.api.ops.custom.MatrixBandPart;
import org.nd4j.linalg.api.ops.executioner.OpExecutioner;
import org.nd4j.linalg.api.ops.impl.broadcast.BroadcastTo;
import org.nd4j.linalg.api.ops.impl.indexaccum.FirstIndex;
import org.nd4j.linalg.api.ops.impl.indexaccum.LastIndex;
import org.nd4j.linalg.api.ops.impl.reduce.Mmul;
import org.nd4j.linalg.api.ops.impl.reduce.longer.MatchCondition;
import org.nd4j.linalg.api.ops.impl.reduce3.BaseReduce3Op;
import org.nd4j.linalg.api.ops.impl.reduce3.EqualsWithEps;
import org.nd4j.linalg.api.ops.impl.shape.Concat;
import org.nd4j.linalg.api.ops.impl.shape.ExpandDims;
import org.nd4j.linalg.api.ops.impl.shape.Gather;
import org.nd4j.linalg.api.ops.impl.shape.Permute;
import org.nd4j.linalg.api.ops.impl.shape.Reshape;
import org.nd4j.linalg.api.ops.impl.shape.Squeeze;
import org.nd4j.linalg.api.ops.impl.shape.Stack;
import org.nd4j.linalg.api.ops.impl.shape.StridedSlice;
import org.nd4j.linalg.api.ops.impl.summarystats.StandardDeviation;
import org.nd4j.linalg.api.ops.impl.summarystats.Variance;
import org.nd4j.linalg.api.ops.impl.transforms.bool.MatchConditionTransform;
import org.nd4j.linalg.api.ops.impl.transforms.clip.ClipByValue;
import org.nd4j.linalg.api.ops.impl.transforms.comparison.CompareAndReplace;
import org.nd4j.linalg.api.ops.impl.transforms.comparison.CompareAndSet;
import org.nd4j.linalg.api.ops.impl.transforms.custom.Choose;
import org.nd4j.linalg.api.ops.impl.transforms.custom.LogSoftMax;
import org.nd4j.linalg.api.ops.impl.transforms.custom.SoftMax;
import org.nd4j.linalg.api.ops.impl.transforms.dtype.Cast;
import org.nd4j.linalg.api.ops.impl.transforms.dtype.MinMaxDataType;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.indexing.BooleanIndexing;
import org.nd4j.linalg.indexing.conditions.And;
import org.nd4j.linalg.indexing.conditions.Condition;
import org.nd4j.linalg.indexing.conditions.Conditions;
import org.nd4j.shade.jackson.databind.JsonNode;

/** One opserve request, made as a user of ND4J would make it. */
final class Call {
    private final Class<?> type;
    private final JsonNode request;
    private final INDArray[] inputs;
    private final int[] dimensions;
    private final boolean keepDims;

    Call(Class<?> type, JsonNode request) throws IOException {
        this.type = type;
        this.request = request;
        List<INDArray> tensors = new ArrayList<>();
        for (JsonNode tensor : request.get("inputs")) {
            tensors.add(Tensors.read(tensor));
        }
        inputs = tensors.toArray(INDArray[]::new);
        dimensions = integers("dimensions");
        keepDims = request.path("keepDims").asBoolean();
    }

    INDArray result() throws ReflectiveOperationException {
        if (type == Statistics.class) {
            return new Statistics(request, inputs[0], inputs[inputs.length - 1], dimensions).result();
        }
        if (type == Choose.class) {
            return inputs.length == 1
                    ? BooleanIndexing.chooseFrom(
                            inputs, List.of(request.at("/condition/value").asDouble()), List.of(), condition())
                    : BooleanIndexing.chooseFrom(inputs, condition());
        }
        Object op = inputs.length == 0
                ? new MinMaxDataType(datatype().toInt(), request.get("minOrMax").asInt())
                : op(inputs[0], inputs[inputs.length - 1]);
        // The overloads differ in what they return. These are the ones that INDArray's own methods call.
        OpExecutioner executioner = Nd4j.getExecutioner();
        if (op instanceof CustomOp custom) {
            return executioner.exec(custom)[0];
        }
        if (op instanceof ReduceOp reduction) {
            return executioner.exec(reduction);
        }
        return executioner.exec((Op) op);
    }

    /** The gradient of the sum of a one-input op's result. */
    INDArray gradient() throws ReflectiveOperationException {
        SameDiff graph = SameDiff.create();
        SDVariable x = graph.var("x", inputs[0]);
        var op = (DynamicCustomOp)
                type.getConstructor(SameDiff.class, SDVariable.class, boolean.class).newInstance(graph, x, false);
        op.outputVariable().sum().markAsLoss();
        return graph.calculateGradients(Map.of(), "x").get("x");
    }

    private Object op(INDArray x, INDArray y) throws ReflectiveOperationException {
        boolean biasCorrected = request.path("biasCorrected").asBoolean(true);
        boolean alone = inputs.length == 1;
        return switch (type.getSimpleName()) {
            case "MatchCondition" -> new MatchCondition(x, condition(), keepDims, dimensions);
            case "FirstIndex" -> new FirstIndex(x, condition(), keepDims, dimensions);
            case "LastIndex" -> new LastIndex(x, condition(), keepDims, dimensions);
            case "Variance" -> new Variance(x, null, biasCorrected, keepDims, dimensions);
            case "StandardDeviation" -> new StandardDeviation(x, null, biasCorrected, keepDims, dimensions);
            case "EqualsWithEps" -> kept(new EqualsWithEps(x, y, request.get("eps").asDouble(), dimensions));
            case "MatchConditionTransform" -> alone
                    ? new MatchConditionTransform(x, maskFor(x), condition())
                    : new MatchConditionTransform(x, y, maskFor(x), condition());
            case "CompareAndSet" -> alone
                    ? new CompareAndSet(x, request.get("set").asDouble(), condition())
                    : new CompareAndSet(x, y, condition());
            case "CompareAndReplace" -> new CompareAndReplace(x, y, condition());
            case "MatrixBandPart" ->
                    new MatrixBandPart(x, request.get("minLower").asInt(), request.get("maxUpper").asInt());
            case "Cast" -> new Cast(x, datatype());
            case "ClipByValue" -> new ClipByValue(x, inputs[1].getDouble(0), y.getDouble(0));
            case "SoftMax" -> new SoftMax(x, dimensions[0]);
            case "LogSoftMax" -> along(new LogSoftMax(x));
            case "Reshape" -> new Reshape(x, Nd4j.createFromArray(integers("newShape")));
            case "BroadcastTo" -> with(new BroadcastTo(), x, Nd4j.createFromArray(integers("newShape")));
            case "Permute" -> new Permute(x, integers("permutation"));
            case "ExpandDims" -> new ExpandDims(x, dimensions[0]);
            case "Squeeze" -> dimensions.length == 0 ? regular(x, y) : new Squeeze(x, dimensions[0]);
            case "StridedSlice" -> slice(x);
            case "Concat" -> new Concat(dimensions[0], inputs);
            case "Stack" -> new Stack(inputs, dimensions[0]);
            case "Gather" -> new Gather(x, y, dimensions[0]);
            case "Mmul" -> new Mmul(x, y);
            default -> regular(x, y);
        };
    }

    /** Most ops share their family's constructor. */
    private Object regular(INDArray x, INDArray y) throws ReflectiveOperationException {
        if (BaseReduce3Op.class.isAssignableFrom(type)) {
            return kept((BaseReduce3Op)
                    type.getConstructor(INDArray.class, INDArray.class, int[].class).newInstance(x, y, dimensions));
        }
        if (type.getPackageName().contains(".indexaccum")) {
            return type.getConstructor(INDArray[].class, INDArray[].class, boolean.class, int[].class)
                    .newInstance(inputs, null, keepDims, dimensions);
        }
        if (type.getPackageName().contains(".reduce")) {
            return type.getConstructor(INDArray.class, boolean.class, int[].class).newInstance(x, keepDims, dimensions);
        }
        if (BaseTransformOp.class.isAssignableFrom(type)) {
            return type.getConstructor(INDArray.class, INDArray.class).newInstance(x, resultFor(x));
        }
        return with((DynamicCustomOp) type.getConstructor().newInstance(), inputs);
    }

    private static DynamicCustomOp with(DynamicCustomOp op, INDArray... arrays) {
        op.addInputArgument(arrays);
        return op;
    }

    /** LogSoftMax's constructor drops the axis that it is given. */
    private DynamicCustomOp along(DynamicCustomOp op) {
        op.addIArgument(dimensions);
        return op;
    }

    /** The caller gives a transform the array to write to. Only sqrt can write floats for integers. */
    private INDArray resultFor(INDArray x) {
        if (BaseTransformBoolOp.class.isAssignableFrom(type)) {
            return maskFor(x);
        }
        boolean widens = BaseTransformFloatOp.class.isAssignableFrom(type) && !x.dataType().isFPType();
        return widens ? x.castTo(DataType.DOUBLE) : x.ulike();
    }

    /** Some of this family's constructors drop the keepDims, dimensions or eps that they are given. */
    private BaseReduce3Op kept(BaseReduce3Op op) {
        op.setKeepDims(keepDims);
        op.setDimensions(dimensions);
        return op;
    }

    /** Each axis has an integer or start:stop:step. Masks mark the integers, and the ends that are left out. */
    private StridedSlice slice(INDArray x) {
        String[] axes = request.get("index").asText().split(",");
        int[] starts = new int[axes.length], stops = new int[axes.length], steps = new int[axes.length];
        int noStart = 0, noStop = 0, dropped = 0;
        for (int axis = 0; axis < axes.length; axis++) {
            String[] parts = axes[axis].split(":");
            boolean single = parts.length == 1;
            dropped |= single ? 1 << axis : 0;
            noStart |= parts[0].isEmpty() ? 1 << axis : 0;
            noStop |= !single && parts[1].isEmpty() ? 1 << axis : 0;
            starts[axis] = parts[0].isEmpty() ? 0 : Integer.parseInt(parts[0]);
            stops[axis] = single ? starts[axis] + 1 : parts[1].isEmpty() ? 0 : Integer.parseInt(parts[1]);
            steps[axis] = single ? 1 : Integer.parseInt(parts[2]);
        }
        return new StridedSlice(x, starts, stops, steps, noStart, noStop, 0, 0, dropped);
    }

    private int[] integers(String name) {
        return request.has(name) ? Oracle.JSON.convertValue(request.get(name), int[].class) : new int[0];
    }

    private static INDArray maskFor(INDArray x) {
        return Nd4j.create(DataType.BOOL, x.shape(), x.ordering());
    }

    private DataType datatype() {
        return Tensors.DTYPES.get(request.get("datatype").asText());
    }

    private Condition condition() throws ReflectiveOperationException {
        return condition(request.get("condition"));
    }

    /** A mode is the name of a factory in {@link Conditions}. */
    private static Condition condition(JsonNode given) throws ReflectiveOperationException {
        if (given.has("and")) {
            return new And(condition(given.at("/and/0")), condition(given.at("/and/1")));
        }
        String factory = given.get("mode").asText();
        Number value = given.path("value").numberValue();
        if (factory.equals("absEquals")) {
            return Conditions.absEquals(value.doubleValue()); // the one factory that takes a primitive
        }
        if (given.has("eps")) {
            return (Condition) Conditions.class.getMethod(factory, Number.class, Number.class)
                    .invoke(null, value, given.get("eps").numberValue());
        }
        return (Condition) (value == null
                ? Conditions.class.getMethod(factory).invoke(null)
                : Conditions.class.getMethod(factory, Number.class).invoke(null, value));
    }
}

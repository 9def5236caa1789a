import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.bytedeco.javacpp.BytePointer;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.ops.ReduceOp;
import org.nd4j.linalg.api.ops.impl.reduce.floating.SquaredNorm;
import org.nd4j.linalg.api.ops.impl.reduce.longer.CountNonZero;
import org.nd4j.linalg.api.ops.impl.reduce.longer.MatchCondition;
import org.nd4j.linalg.api.ops.impl.reduce3.Dot;
import org.nd4j.linalg.api.ops.impl.transforms.Histogram;
import org.nd4j.linalg.api.ops.impl.transforms.custom.TopK;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.indexing.conditions.Conditions;
import org.nd4j.linalg.ops.transforms.Transforms;
import org.nd4j.shade.jackson.databind.JsonNode;

/**
 * Times lines of ND4J, one for each line of JSON on standard input. nd4j.py adds the class Lines to this file. Replies
 * go to the file that is named, since ND4J's native code prints to standard output.
 */
public class Stopwatch {
    interface Line {
        INDArray apply(INDArray x, INDArray y, int[] axes);
    }

    private static final Map<String, DataType> DTYPES =
            Map.of("float32", DataType.FLOAT, "bfloat16", DataType.BFLOAT16, "int8", DataType.INT8);
    private static final Map<String, INDArray> ARRAYS = new HashMap<>();

    public static void main(String[] files) throws Exception {
        Nd4j.scalar(0);
        var requests = new BufferedReader(new InputStreamReader(System.in));
        try (var replies = new java.io.PrintWriter(Files.newBufferedWriter(Path.of(files[0])), true)) {
            replies.println("{}");
            for (String text; (text = requests.readLine()) != null; ) {
                replies.println(Oracle.JSON.writeValueAsString(answer(Oracle.JSON.readTree(text))));
            }
        }
    }

    private static Map<String, ?> answer(JsonNode request) throws Exception {
        if (request.has("file")) {
            long[] shape = Oracle.JSON.treeToValue(request.get("shape"), long[].class);
            INDArray array = Nd4j.create(DTYPES.get(request.get("dtype").asText()), shape, 'c');
            byte[] data = Files.readAllBytes(Path.of(request.get("file").asText()));
            new BytePointer(array.data().addressPointer()).put(data);
            ARRAYS.put(request.get("name").asText(), array);
            return Map.of();
        }
        Line line = Lines.ALL.get(request.get("line").asText());
        int[] axes = Oracle.JSON.treeToValue(request.get("axes"), int[].class);
        INDArray x = ARRAYS.get(request.get("x").asText());
        INDArray y = ARRAYS.get(request.get("y").asText());
        try {
            for (int turn = request.get("warmUps").asInt(); turn > 0; turn--) {
                line.apply(x, y, axes);
            }
            long started = System.nanoTime();
            INDArray result = line.apply(x, y, axes);
            return Map.of("seconds", (System.nanoTime() - started) / 1e9, "answer", Tensors.write(result));
        } catch (RuntimeException refused) {
            return Map.of("refused", refused.toString());
        }
    }

    static INDArray exec(ReduceOp op) {
        return Nd4j.getExecutioner().exec(op);
    }

    static INDArray quantisationError(INDArray x, int[] axes) {
        INDArray scale = x.normmax(true, axes).divi(127);
        INDArray steps = Nd4j.math().clipByValue(Transforms.round(x.div(scale), false), -127, 127);
        INDArray error = steps.muli(scale).subi(x);
        return error.muli(error).mean();
    }

    /** TopK works on the last axis, and its constructor drops the k that it is given. */
    static INDArray top(INDArray x, int k, int[] axes) {
        if (axes.length > 0 && axes[0] == 0) {
            return top(x.transpose(), k, new int[] {1}).transpose();
        }
        TopK op = new TopK();
        op.addInputArgument(axes.length == 0 ? x.reshape(-1) : x);
        op.addIArgument(k);
        op.addBArgument(true); // in order
        return Nd4j.exec(op)[0];
    }
}

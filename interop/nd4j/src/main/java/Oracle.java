import java.io.PrintWriter;
import java.lang.reflect.InvocationTargetException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.nd4j.autodiff.functions.DifferentialFunction;
import org.nd4j.imports.NoOpNameFoundException;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.ops.Op;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.guava.base.Throwables;
import org.nd4j.shade.jackson.core.json.JsonReadFeature;
import org.nd4j.shade.jackson.databind.JsonNode;
import org.nd4j.shade.jackson.databind.ObjectMapper;
import org.nd4j.shade.jackson.databind.json.JsonMapper;

/**
 * {@code Oracle QUESTIONS ANSWERS}: two files of JSON lines, since ND4J's native code prints to standard output. Each
 * answer is flushed at once, so after a crash the first question without an answer is the one that caused it.
 */
public final class Oracle {
    public static final ObjectMapper JSON =
            JsonMapper.builder().enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS).build();

    private Oracle() {}

    public static void main(String[] files) throws Exception {
        Nd4j.scalar(0); // A backend that does not load must end the run before there is a file of answers.
        try (var answers = new PrintWriter(Files.newBufferedWriter(Path.of(files[1])), true)) {
            for (String line : Files.readAllLines(Path.of(files[0]))) {
                answers.println(JSON.writeValueAsString(answer(JSON.readTree(line))));
            }
        }
    }

    private static Map<String, ?> answer(JsonNode question) throws Exception {
        Class<?> type = question.get("class").isNull()
                ? Statistics.class
                : Class.forName("org.nd4j.linalg.api.ops." + question.get("class").asText());
        if (!question.has("inputs")) {
            return describe((DifferentialFunction) type.getConstructor().newInstance());
        }
        Call call = new Call(type, question);
        try {
            INDArray result = question.get("gradient").asBoolean() ? call.gradient() : call.result();
            return result == null ? Map.of("error", "null") : Tensors.write(result);
        } catch (RuntimeException | InvocationTargetException thrown) {
            // Only the class: the messages of ND4J's native code change from run to run, and can be empty.
            return Map.of("error", Throwables.getRootCause(thrown).getClass().getSimpleName());
        }
    }

    private static Map<String, ?> describe(DifferentialFunction op) {
        return Map.of(
                "opName", op.opName(),
                "opNums", op instanceof Op ? List.of(op.opNum()) : List.of(), // A custom op has only a hash.
                "onnxNames", names(op::onnxNames),
                "tensorflowNames", names(op::tensorflowNames));
    }

    private static String[] names(Supplier<String[]> lookup) {
        try {
            return lookup.get();
        } catch (NoOpNameFoundException | UnsupportedOperationException none) {
            return new String[0];
        }
    }
}

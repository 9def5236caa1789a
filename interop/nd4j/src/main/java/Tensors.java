import java.io.IOException;
import java.util.Map;
import org.bytedeco.javacpp.BytePointer;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.guava.collect.ImmutableBiMap;
import org.nd4j.shade.jackson.databind.JsonNode;

/** Tensors cross as raw bytes, so that no conversion of ND4J's stands between a case and the op under test. */
public final class Tensors {
    static final ImmutableBiMap<String, DataType> DTYPES = ImmutableBiMap.<String, DataType>builder()
            .put("bool", DataType.BOOL)
            .put("int8", DataType.INT8)
            .put("int16", DataType.INT16)
            .put("int32", DataType.INT32)
            .put("int64", DataType.INT64)
            .put("uint8", DataType.UINT8)
            .put("uint16", DataType.UINT16)
            .put("uint32", DataType.UINT32)
            .put("uint64", DataType.UINT64)
            .put("float16", DataType.FLOAT16)
            .put("bfloat16", DataType.BFLOAT16)
            .put("float32", DataType.FLOAT)
            .put("float64", DataType.DOUBLE)
            .build();

    private Tensors() {}

    public static INDArray read(JsonNode tensor) throws IOException {
        long[] shape = Oracle.JSON.treeToValue(tensor.get("shape"), long[].class);
        char order = tensor.get("order").asText().equals("F") ? 'f' : 'c';
        INDArray array = Nd4j.create(DTYPES.get(tensor.get("dtype").asText()), shape, order);
        byte[] data = tensor.get("data").binaryValue();
        if (data.length > 0) {
            new BytePointer(array.data().addressPointer()).put(data);
        }
        return array;
    }

    public static Map<String, Object> write(INDArray array) {
        byte[] data = new byte[array.isEmpty() ? 0 : (int) array.length() * array.dataType().width()];
        if (data.length > 0) {
            INDArray packed = array.dup('c');
            new BytePointer(packed.data().addressPointer()).get(data);
            java.lang.ref.Reference.reachabilityFence(packed);
        }
        return Map.of("dtype", DTYPES.inverse().get(array.dataType()), "shape", array.shape(), "data", data);
    }
}

import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.HexFormat;
import java.util.List;
import org.msgpack.jackson.dataformat.JsonArrayFormat;
import org.msgpack.jackson.dataformat.MessagePackMapper;

/** Prints a name and a request in hex on each line. */
public class Emit {
  record Tensor(String dtype, long[] shape, Object data, String byteOrder) {}

  record Request(String op, List<Tensor> inputs, int[] dimensions, boolean keepDims, int offset, Object condition) {}

  static final float[] VALUES = {0, 1.5f, 2, 3, 0, 5};

  static ByteBuffer buffer(ByteOrder order) {
    var buffer = ByteBuffer.allocate(4 * VALUES.length).order(order);
    buffer.asFloatBuffer().put(VALUES);
    return buffer;
  }

  static Request sum(Object data, String byteOrder) {
    var tensor = new Tensor("FLOAT", new long[] {2, 3}, data, byteOrder);
    return new Request("sum", List.of(tensor), new int[] {1}, false, 0, null);
  }

  static void emit(String name, ObjectMapper mapper, Request request) throws Exception {
    System.out.println(name + " " + HexFormat.of().formatHex(mapper.writeValueAsBytes(request)));
  }

  public static void main(String[] args) throws Exception {
    var mapper = new MessagePackMapper();
    var past53 = new Tensor("LONG", null, new long[] {(1L << 53) + 1}, null);
    emit("float_array", mapper, sum(VALUES, null));
    emit("little_endian_buffer", mapper, sum(buffer(ByteOrder.LITTLE_ENDIAN), null));
    emit("big_endian_bytes", mapper, sum(buffer(ByteOrder.BIG_ENDIAN).array(), "big"));
    emit("long", mapper, new Request("max", List.of(past53), new int[] {Integer.MAX_VALUE}, false, 0, null));
    emit("array_format", new MessagePackMapper().setAnnotationIntrospector(new JsonArrayFormat()), sum(VALUES, null));
  }
}

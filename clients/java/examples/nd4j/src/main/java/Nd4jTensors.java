import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import opserve.DType;
import opserve.Tensor;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** From ND4J's arrays to opserve's tensors. Copy this class into your project. */
public final class Nd4jTensors {
    private Nd4jTensors() {}

    public static Tensor of(INDArray array) {
        var dtype = dtypeOf(array);
        if (array.isEmpty()) {
            // Nd4j.empty() has rank 0, which anywhere else means one value.
            return Tensor.of(dtype, ByteBuffer.allocate(0), array.rank() == 0 ? new long[] {0} : array.shape());
        }
        // The buffer of a view or an F-order array is not its values in C order. That of a C-order copy is.
        // A copy made inside a workspace could not be closed.
        try (var outside = Nd4j.getMemoryManager().scopeOutOfWorkspaces(); var copy = array.dup('c')) {
            return Tensor.of(dtype, copy.data().asNio().order(ByteOrder.nativeOrder()), array.shape());
        }
    }

    private static DType dtypeOf(INDArray array) {
        return switch (array.dataType()) {
            case BOOL -> DType.BOOL;
            case BYTE -> DType.INT8;
            case SHORT -> DType.INT16;
            case INT -> DType.INT32;
            case LONG -> DType.INT64;
            case UBYTE -> DType.UINT8;
            case UINT16 -> DType.UINT16;
            case UINT32 -> DType.UINT32;
            case UINT64 -> DType.UINT64;
            case HALF -> DType.FLOAT16;
            case BFLOAT16 -> DType.BFLOAT16;
            case FLOAT -> DType.FLOAT32;
            case DOUBLE -> DType.FLOAT64;
            default -> throw new IllegalArgumentException("opserve has no dtype for " + array.dataType());
        };
    }
}

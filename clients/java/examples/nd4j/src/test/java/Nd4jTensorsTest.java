import static org.junit.jupiter.api.Assertions.*;
import static org.nd4j.linalg.indexing.NDArrayIndex.all;
import static org.nd4j.linalg.indexing.NDArrayIndex.interval;

import java.util.Map;
import opserve.Client;
import opserve.Tensor;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

class Nd4jTensorsTest {
    static final Client CLIENT = Client.of(System.getenv("OPSERVE_URL"));

    static void assertArrives(INDArray array, long[] shape, double... values) {
        var arrived = CLIENT.execute("cast", Map.of("datatype", "float64"), Nd4jTensors.of(array));
        assertArrayEquals(shape, arrived.shape());
        assertArrayEquals(values, arrived.toDoubles());
    }

    @ParameterizedTest
    @EnumSource(mode = EnumSource.Mode.EXCLUDE, names = {"BOOL", "UTF8", "COMPRESSED", "UNKNOWN"})
    void everyLayoutArrivesInCOrder(DataType type) {
        var matrix = Nd4j.createFromArray(new double[][] {{0, 1, 2}, {3, 4, 5}}).castTo(type);
        for (var array : new INDArray[] {matrix, matrix.dup('f')}) {
            assertArrives(array, new long[] {2, 3}, 0, 1, 2, 3, 4, 5);
            assertArrives(array.transpose(), new long[] {3, 2}, 0, 3, 1, 4, 2, 5);
            assertArrives(array.getRow(1), new long[] {3}, 3, 4, 5);
            assertArrives(array.getColumn(1), new long[] {2}, 1, 4);
            assertArrives(array.get(all(), interval(0, 2, 3)), new long[] {2, 2}, 0, 2, 3, 5);
        }
    }

    @Test
    void boolsScalarsAndEmptyArrays() {
        assertArrives(Nd4j.createFromArray(true, false), new long[] {2}, 1, 0);
        assertArrives(Nd4j.scalar(2.5f), new long[] {}, 2.5);
        assertArrives(Nd4j.create(DataType.FLOAT, 0, 3), new long[] {0, 3});
        assertArrives(Nd4j.empty(DataType.FLOAT), new long[] {0});
    }

    @Test
    void anArrayInAWorkspace() {
        try (var workspace = Nd4j.getWorkspaceManager().getAndActivateWorkspace("test")) {
            var array = Nd4j.ones(2);
            assertTrue(array.isAttached());
            assertArrives(array, new long[] {2}, 1, 1);
        }
    }

    @Test
    void theAnswerForAViewIsNd4js() {
        var view = Nd4j.createFromArray(new float[][] {{4, 1, 7}, {3, 9, 5}}).transpose();
        Tensor positions = CLIENT.execute("imin", Map.of("dimensions", 1), Nd4jTensors.of(view));
        assertEquals(Nd4j.argMin(view, 1), Nd4j.createFromArray(positions.toLongs()).reshape(positions.shape()));
    }
}

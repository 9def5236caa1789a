import java.io.DataOutputStream;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.Map;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.indexing.NDArrayIndex;

/** For each JSON tensor of shape [2, 3, 4] in a folder, saves it and some views of it in both of ND4J's ways. */
public final class Saved {
    public static void main(String[] folder) throws IOException {
        for (File source : new File(folder[0]).listFiles()) {
            INDArray x = Tensors.read(Oracle.JSON.readTree(source));
            Map<String, INDArray> forms = Map.of(
                    "c", x,
                    "f", x.dup('f'),
                    "permuted", x.permute(1, 0, 2),
                    "reversed", x.permute(2, 1, 0),
                    "part", x.get(NDArrayIndex.all(), NDArrayIndex.interval(1, 3), NDArrayIndex.point(2)),
                    "vector", x.reshape(24),
                    "row", x.reshape(1, 24),
                    "scalar", x.reshape(24).get(NDArrayIndex.point(5)));
            for (var form : forms.entrySet()) {
                String path = source + "-" + form.getKey();
                Nd4j.saveBinary(form.getValue(), new File(path + ".bin"));
                try (var out = new DataOutputStream(new FileOutputStream(path + ".written"))) {
                    Nd4j.write(form.getValue(), out);
                }
            }
        }
    }
}

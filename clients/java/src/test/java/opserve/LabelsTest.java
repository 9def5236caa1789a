package opserve;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static opserve.LiveTest.CLIENT;
import static org.junit.jupiter.api.Assertions.*;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Against the server that interop/test_clients.py starts. */
class LabelsTest {
    static final List<String> TIMES = List.of("2020-02-30T00:00:00", "2020-03-01T00:00:00");
    static final Tensor X = Tensor.of(new float[] {1, 5, Float.NaN, 3, 2, Float.NaN}).reshape(2, 3).withLabels(
            Labels.of("time", "lat").withCoordinates("time", TIMES).withCoordinates("lat", List.of(0.1, 10.0, 20.0))
                    .withUnits("K").withCalendar("360_day"));

    @Test
    void anUploadKeepsItsLabels() {
        CLIENT.upload("java-labelled", X);
        var found = CLIENT.describe("java-labelled");
        assertEquals(List.of("K", "360_day"), List.of(found.units(), found.calendar()));
        assertEquals(Map.of("time", TIMES, "lat", List.of(0.1, 20.0)), found.extents());
        assertEquals(X, CLIENT.withLabels().download("java-labelled"));
        assertEquals(X.withLabels(Labels.NONE), CLIENT.download("java-labelled"));
        CLIENT.delete("java-labelled");
    }

    @Test
    void answersHaveLabelsAndText() {
        for (var client : List.of(CLIENT.withLabels(), CLIENT.withLabels().withProgress(done -> {}))) {
            assertEquals(X, client.evaluate("x", Map.of("x", X)));
            var when = client.execute("idxmax", Map.of("dimensions", "time"), X);
            assertArrayEquals(new String[] {TIMES.get(1), TIMES.get(0), null}, when.toStrings());
            assertThrows(IllegalStateException.class, when::toDoubles);
            var monthly = client.execute("mean", Map.of("by", "time.month"), X);
            assertEquals(List.of(2, 3), monthly.labels().coordinates().get("month"));
            var at = Map.of("lat", Map.of("to", 15), "time", TIMES.get(1));
            assertArrayEquals(new float[] {3, 2}, client.execute("sel", Map.of("at", at), X).toFloats());
        }
    }

    @Test
    void exports(@TempDir Path folder) throws IOException {
        var inputs = Map.of("x", X);
        var steps = List.of(Step.expression("n", "sum(x > 1, by='time.month')[:, 0]"));
        var csv = new String(CLIENT.export(Format.CSV, inputs, steps), UTF_8);
        assertEquals(List.of("month,n", "2,0", "3,1"), csv.lines().toList());
        CLIENT.exportFile(folder.resolve("n.nc"), inputs, steps);
        assertTrue(Files.readString(folder.resolve("n.nc"), ISO_8859_1).substring(0, 4).matches("CDF.|.HDF"));
        assertThrows(IllegalArgumentException.class, () -> CLIENT.exportFile(folder.resolve("n.txt"), inputs, steps));
    }
}

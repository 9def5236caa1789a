package opserve;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static org.junit.jupiter.api.Assertions.*;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import com.fasterxml.jackson.core.type.TypeReference;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.*;

/** Against the server that interop/test_clients.py starts. */
class LiveTest {
    static final String URL = Objects.requireNonNull(System.getenv("OPSERVE_URL"), "Set OPSERVE_URL: make interop");
    static final Client CLIENT = Client.builder(URL).apiKey(System.getenv("OPSERVE_API_KEY")).build();
    static final Tensor MATRIX = Tensor.of(new float[] {0, 1, 2, 3, 0, 5}).reshape(2, 3);

    record Hex(DType dtype, long[] shape, String hex) {
        Tensor tensor() {
            return Tensor.of(dtype, ByteBuffer.wrap(HexFormat.of().parseHex(hex)).order(LITTLE_ENDIAN), shape);
        }
    }

    record Refusal(int status, String code, String field) {}

    record Case(String name, String op, Map<String, Object> arguments, List<Hex> inputs, Hex output, Refusal error) {
        Tensor run(Client client) {
            return client.execute(op, arguments, inputs.stream().map(Hex::tensor).toArray(Input[]::new));
        }
    }

    static Tensor int64(long... values) {
        return Tensor.of(values);
    }

    static Tensor cast(Tensor tensor, DType dtype) {
        return CLIENT.execute("cast", Map.of("datatype", dtype), tensor);
    }

    static List<String> names(Stream<Description> listing) {
        return listing.map(Description::name).toList();
    }

    @TestFactory
    Stream<DynamicTest> vectors() throws IOException {
        var text = Files.readAllBytes(Path.of("../vectors.json"));
        var cases = Wire.JSON.read(text, new TypeReference<Map<String, List<Case>>>() {}).get("cases");
        return cases.stream().map(vector -> dynamicTest(vector.name, () -> {
            var shares = new ArrayList<Double>();
            for (var client : List.of(CLIENT, CLIENT.withProgress(shares::add))) {
                if (vector.error == null) {
                    assertEquals(vector.output.tensor(), vector.run(client), vector.name);
                } else {
                    var e = assertThrows(OpserveException.class, () -> vector.run(client));
                    assertEquals(vector.error, new Refusal(e.status(), e.code(), e.field()), vector.name);
                }
            }
            if (vector.error == null) {
                assertEquals(1, shares.get(shares.size() - 1));
                goesThroughTheStoreAndAFile(vector.output.tensor());
            }
        }));
    }

    static void goesThroughTheStoreAndAFile(Tensor tensor) throws IOException {
        var described = CLIENT.upload("java-vector", tensor);
        var inputs = Map.of("x", Input.ref("java-vector"));
        var explained = CLIENT.explain(inputs, List.of(Step.expression("y", "x"))).outputs().get("y");
        assertEquals(new Description(null, described.dtype(), described.shape()), explained);
        assertEquals(described, CLIENT.store("java-vector", "x", inputs));
        if (tensor.dtype() != DType.BFLOAT16) {
            var path = Path.of("target/vector.npy");
            CLIENT.downloadFile(Input.ref("java-vector"), path);
            CLIENT.uploadFile("java-vector", path);
        }
        assertEquals(tensor, CLIENT.download("java-vector"));
    }

    @Test
    void aWriteCanDependOnTheVersionThatItReplaces() {
        var creating = CLIENT.ifNoneMatch("*");
        creating.upload("java-version", MATRIX);
        assertEquals(412, assertThrows(OpserveException.class, () -> creating.upload("java-version", MATRIX)).status());
        var replacing = CLIENT.ifMatch(CLIENT.etag("java-version"));
        replacing.store("java-version", "1", Map.of());
        assertEquals(412, assertThrows(OpserveException.class, () -> replacing.delete("java-version")).status());
        CLIENT.ifMatch(CLIENT.etag("java-version")).delete("java-version");
    }

    @Test
    void aStoredStepIsLeftOutOfTheOutputs() {
        var steps = List.of(Step.expression("a", "x + 1").storedAs("java-step"), new Step("b", "max", Map.of(), "a"));
        assertEquals(Set.of("b"), CLIENT.graph(Map.of("x", MATRIX), steps).keySet());
        CLIENT.delete("java-step");
        assertThrows(IllegalArgumentException.class, () -> CLIENT.execute("sum", Map.of("store", "java-step"), MATRIX));
    }

    @Test
    void longWorkHasLargeResultsAndLateErrors() {
        var shares = new ArrayList<Double>();
        var client = CLIENT.withProgress(shares::add);
        var b = Tensor.of(new byte[20_000]);
        var inputs = Map.of("a", b.reshape(20_000, 1), "b", b);
        var e = assertThrows(OpserveException.class, () -> client.evaluate("gather(b, sum(a + b) + 99999)", inputs));
        assertEquals(List.of(422, "invalid_data", false), List.of(e.status(), e.code(), shares.isEmpty()));
        assertEquals(32_000_000, client.evaluate("a[:200] + b", inputs).data().remaining());
    }

    @Test
    void eachPrimitiveArrayMeansTheSameToTheServer() {
        var tensors = List.of(
                Tensor.of(new byte[] {-3, 2}), Tensor.of(new short[] {-3, 2}), Tensor.of(new int[] {-3, 2}),
                int64(-3, 2), Tensor.of(new float[] {-3, 2}), Tensor.of(new double[] {-3, 2}));
        for (var tensor : tensors) {
            assertArrayEquals(new double[] {-3, 2}, cast(tensor, DType.FLOAT64).toDoubles());
        }
        assertArrayEquals(new int[] {1, 0}, cast(Tensor.of(new boolean[] {true, false}), DType.INT8).toInts());
        assertArrayEquals(new boolean[] {false, true}, cast(int64(0, 9), DType.BOOL).toBooleans());
    }

    @Test
    void integersAreWidenedByTheirSign() {
        var extremes = int64(Long.MIN_VALUE, Long.MAX_VALUE);
        Map.of(
                DType.INT8, new long[] {-128, 127}, DType.UINT8, new long[] {0, 255},
                DType.INT16, new long[] {-32768, 32767}, DType.UINT16, new long[] {0, 65535},
                DType.INT32, new long[] {-2147483648, 2147483647}, DType.UINT32, new long[] {0, 4294967295L},
                DType.INT64, new long[] {Long.MIN_VALUE, Long.MAX_VALUE}, DType.UINT64, new long[] {0, Long.MAX_VALUE})
                .forEach((dtype, expected) -> assertArrayEquals(expected, cast(extremes, dtype).toLongs()));
    }

    @Test
    void everyHalfFloatIsWidenedAsTheServerDoesIt() {
        var patterns = ByteBuffer.allocate(2 << 16);
        IntStream.range(0, 1 << 16).forEach(bits -> patterns.putShort(2 * bits, (short) bits));
        for (var dtype : List.of(DType.FLOAT16, DType.BFLOAT16)) {
            var every = Tensor.of(dtype, patterns, 1 << 16);
            assertArrayEquals(cast(every, DType.FLOAT32).toFloats(), every.toFloats());
            assertArrayEquals(cast(every, DType.FLOAT64).toDoubles(), every.toDoubles());
        }
    }

    @Test
    void aBufferIsReadInItsOwnOrderFromItsPosition() {
        for (var buffer : List.of(ByteBuffer.allocate(9), ByteBuffer.allocateDirect(9).order(LITTLE_ENDIAN))) {
            assertEquals(int64(258), Tensor.of(DType.INT64, buffer.putLong(1, 258).position(1), 1));
            assertEquals(Tensor.of(new int[] {258}), Tensor.of(DType.INT32, buffer.putInt(1, 258).limit(5), 1));
            buffer.putShort(1, (short) 258).limit(3);
            assertEquals(Tensor.of(new short[] {258}), Tensor.of(DType.INT16, buffer, 1));
            assertEquals(1, buffer.position());
        }
    }

    @Test
    void whatWouldBeMisreadIsRefused() {
        assertThrows(IllegalArgumentException.class, () -> MATRIX.reshape(4));
        assertThrows(IllegalArgumentException.class, () -> MATRIX.reshape(-2, -3));
        assertThrows(IllegalStateException.class, MATRIX::toLongs);
        assertThrows(IllegalStateException.class, MATRIX::toBooleans);
        assertThrows(IllegalStateException.class, int64(1)::toDoubles);
        assertThrows(IllegalStateException.class, Tensor.of(new double[] {0.1})::toFloats);
        assertThrows(ArithmeticException.class, int64(1L << 31)::toInts);
        assertThrows(ArithmeticException.class, Tensor.of(DType.UINT64, int64(-1).data())::toLongs);
    }

    @Test
    void gradients() {
        var x = Tensor.of(new double[] {1, 2});
        var y = Tensor.of(new double[] {3, 4});
        assertEquals(List.of(y, x), CLIENT.gradient("dot", Map.of(), x, y));
        var scaled = CLIENT.gradient("sum", Map.of("outputGradient", Tensor.of(new double[] {7}).reshape()), x);
        assertEquals(List.of(Tensor.of(new double[] {7, 7})), scaled);
    }

    @Test
    void catalogue() {
        var imin = CLIENT.op("argmin");
        assertEquals(List.of("imin", 1, List.of(1, 2)), List.of(imin.name(), imin.opNum(), imin.inputs().counts()));
        assertTrue(CLIENT.ops().contains(imin));
    }

    @Test
    void anUploadsLife() {
        var description = new Description("java-life", DType.FLOAT32, List.of(2L, 3L));
        assertEquals(description, CLIENT.upload("java-life", MATRIX));
        assertEquals(description, CLIENT.describe("java-life"));
        assertEquals(Tensor.of(new float[] {3, 5}), CLIENT.download("java-life", "1, ::+2"));
        var sliced = Input.ref("java-life").withSlice(":,1:");
        assertEquals(int64(2, 1), CLIENT.execute("countNonZero", Map.of("dimensions", new int[] {1}), sliced));
        CLIENT.delete("java-life");
        assertEquals("tensor_not_found", assertThrows(OpserveException.class, () -> CLIENT.delete("java-life")).code());
    }

    @Test
    void aListingFollowsItsPages() {
        var all = Stream.of("a", "b", "c", "d", "e").map("java-page-"::concat).toList();
        all.forEach(name -> CLIENT.upload(name, MATRIX));
        CLIENT.upload("java-pagf", MATRIX);
        assertEquals(all, names(CLIENT.tensors("java-page-")));
        assertEquals(all.subList(1, 5), names(CLIENT.tensors("java-page-", all.get(0), 2)));
    }

    @Test
    void files() {
        var odd = "odd dir/50% +é?#&.npy";
        assertEquals(List.of("grid.npy", odd, "tas.zarr", "z-packed"), names(CLIENT.files("", "", 1)));
        assertEquals(List.of(CLIENT.describeFile(odd)), CLIENT.files("odd dir/50% +").toList());
        var tas = CLIENT.describeFile("tas.zarr");
        assertEquals(List.of(DType.INT16, List.of(4L), List.of(2L)), List.of(tas.dtype(), tas.shape(), tas.chunks()));
        assertEquals(List.of(-9999, Map.of("units", "K")), List.of(tas.fillValue(), tas.attributes()));
        var rows = Input.file("grid.npy").withSlice("1:");
        assertEquals(int64(22, 38), CLIENT.execute("sum", Map.of("dimensions", 1), rows));
    }

    @Test
    void decodingAndWarnings() {
        var warnings = new ArrayList<String>();
        var client = Client.builder(URL).apiKey(System.getenv("OPSERVE_API_KEY")).onWarning(warnings::add).build();
        var packed = Input.file("z-packed");
        var overTime = Map.of("dimensions", List.of("time"));
        assertEquals(2, client.execute("max", overTime, packed).toDoubles()[0]);
        var both = Map.of("a", packed.withDecoding(false).withSlice(":"), "b", packed.withDecoding(true));
        assertArrayEquals(new double[] {0.5, 2}, client.evaluate("a - b", both).toDoubles());
        var about = client.describeFile("z-packed");
        assertEquals(List.of(List.of("time"), DType.FLOAT64), List.of(about.dimensionNames(), about.decodedDtype()));
        assertTrue(about.hasMissingValues());

        assertEquals(List.of("z-packed"), names(client.files("z-")));
        assertEquals(List.of(new Unreadable("z-bad.npy", warnings.get(0))), client.unreadableFiles("").toList());
    }

    @Test
    void graph() {
        var inputs = Map.of("x", MATRIX);
        var steps = List.of(
                new Step("filled", "countNonZero", Map.of("dimensions", 0), "x"),
                new Step("fullest", "imax", Map.of("keepDims", true), "filled"));
        assertEquals(Map.of("filled", int64(1, 1, 2), "fullest", int64(2)), CLIENT.graph(inputs, steps));
        assertEquals(Map.of("fullest", int64(2)), CLIENT.graph(inputs, steps, "fullest"));
    }

    @Test
    void evaluate() {
        var inputs = Map.of("x", MATRIX);
        assertEquals(int64(2, 2, 4), CLIENT.evaluate("sum(x != 0, dimensions=[0]) * 2", inputs));
        var e = assertThrows(OpserveException.class, () -> CLIENT.evaluate("x.sum()", inputs));
        assertEquals("invalid_expression", e.code());
    }

    @Test
    void aBareNumberFollowsTheTensor() {
        var half = CLIENT.execute("multiply", Map.of(), Tensor.of(new float[] {3}), Input.number(0.5));
        assertEquals(Tensor.of(new float[] {1.5f}), half);
        long large = (1L << 53) + 1;
        assertEquals(int64(large), CLIENT.evaluate("x * n", Map.of("x", int64(1), "n", Input.number(large))));
        assertEquals(Tensor.of(new double[] {6}), CLIENT.execute("multiply", Map.of(), int64(3), Input.number(2.0)));
    }

    @Test
    void anErrorHasTheProblemsFields() {
        var e = assertThrows(OpserveException.class, () -> CLIENT.execute("imin", Map.of("dimensions", 7), MATRIX));
        assertEquals("422 invalid_axis at dimensions: " + e.detail(), e.getMessage());
        assertTrue(e.detail().contains("7") && e.title().startsWith("Unprocessable"));
        assertNotNull(e.requestId());
    }

    @Test
    void theKeyIsNeededEvenWhileALargeBodyIsOnItsWay() {
        var large = Tensor.of(new float[1 << 22]);
        assertEquals(401, assertThrows(OpserveException.class, () -> Client.of(URL).upload("x", large)).status());
    }

    @Test
    void aNameCannotReachAnotherRoute() {
        CLIENT.upload("java-safe", MATRIX);
        assertTrue(assertThrows(OpserveException.class, () -> CLIENT.delete("java-safe?x")).detail().contains("?x"));
        for (var name : List.of("", ".", "..", "java-safe/data")) {
            assertThrows(IllegalArgumentException.class, () -> CLIENT.describe(name));
        }
    }
}

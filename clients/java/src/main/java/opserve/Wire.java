package opserve;

import static com.fasterxml.jackson.annotation.JsonInclude.Include.NON_EMPTY;
import static com.fasterxml.jackson.annotation.JsonInclude.Include.NON_NULL;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.StdDelegatingSerializer;
import com.fasterxml.jackson.databind.util.StdConverter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.msgpack.jackson.dataformat.MessagePackFactory;

/** Bodies: msgpack for whatever holds tensors, JSON for the rest. */
final class Wire {
    static final String MSGPACK_TYPE = "application/vnd.msgpack";
    static final Wire JSON = new Wire(new ObjectMapper(JsonFactory.builder()
            .streamReadConstraints(StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build())
            .build()));
    // Reused buffers would keep each thread's last tensor alive.
    static final Wire MSGPACK = new Wire(new ObjectMapper(
            new MessagePackFactory().setReuseResourceInGenerator(false).setReuseResourceInParser(false)));

    /** Its data is bytes, base64 in JSON, or a list of text. One that was stored has a ref in its place. */
    @JsonInclude(NON_NULL)
    record Packed(
            DType dtype, long[] shape, Object data, String ref,
            @JsonInclude(NON_EMPTY) List<String> dimensionNames,
            @JsonInclude(NON_EMPTY) Map<String, List<?>> coordinates, String units, String calendar) {
        Tensor unpack() {
            var labels = new Labels(dimensionNames, coordinates, units, calendar);
            if (data instanceof List<?> text) {
                return new Tensor(dtype, shape, new byte[0], text.stream().map(String.class::cast).toList(), labels);
            }
            var bytes = data instanceof String base64 ? Base64.getDecoder().decode(base64) : (byte[]) data;
            return new Tensor(dtype, shape, bytes, List.of(), labels);
        }

        /** Apart from those that were stored. */
        static Map<String, Tensor> unpackAll(Map<String, Packed> outputs) {
            var tensors = new LinkedHashMap<String, Tensor>();
            outputs.forEach((name, packed) -> {
                if (packed.ref() == null) {
                    tensors.put(name, packed.unpack());
                }
            });
            return tensors;
        }
    }

    private static final class Packer extends StdConverter<Tensor, Packed> {
        @Override
        public Packed convert(Tensor tensor) {
            var labels = tensor.labels();
            return new Packed(
                    tensor.dtype(), tensor.shape(), tensor.bytes, null,
                    labels.dimensionNames(), labels.coordinates(), labels.units(), labels.calendar());
        }
    }

    private final ObjectMapper mapper;

    private Wire(ObjectMapper mapper) {
        var tensors = new SimpleModule().addSerializer(Tensor.class, new StdDelegatingSerializer(new Packer()));
        this.mapper = mapper.registerModule(tensors)
                .enable(SerializationFeature.WRITE_ENUMS_USING_TO_STRING)
                .enable(DeserializationFeature.READ_ENUMS_USING_TO_STRING)
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    }

    /**
     * An op's arguments beside a request's own fields, without those that are null. A null further in stays, since a
     * condition that lost its value would compare with 0.
     */
    static Map<String, Object> merged(Map<String, ?> arguments, Map<String, ?> fields) {
        var merged = new HashMap<String, Object>(arguments);
        merged.putAll(fields);
        merged.values().removeIf(Objects::isNull);
        return merged;
    }

    /** A step as the server reads it. */
    static Map<String, Object> fieldsOf(GraphStep step) {
        var fields = new HashMap<String, Object>();
        if (step instanceof Step op) {
            fields.putAll(merged(op.arguments(), Map.of("op", op.op(), "inputs", op.inputs())));
        } else if (step instanceof Step.Expression expression) {
            fields.put("expression", expression.text());
        }
        fields.put("name", step.name());
        if (step.store() != null) {
            fields.put("store", step.store());
        }
        return fields;
    }

    byte[] write(Object value) {
        try {
            return mapper.writeValueAsBytes(value);
        } catch (IOException e) {
            throw new IllegalArgumentException("An argument cannot be sent: " + e.getMessage(), e);
        }
    }

    <T> T read(byte[] body, TypeReference<T> type) {
        try {
            return mapper.readValue(body, type);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}

package opserve;

import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * What a tensor's axes and values are called. It is immutable.
 *
 * @param dimensionNames one for each axis, with null for an axis that has none; or else empty
 * @param coordinates numbers or text, by the axis's name. Times are ISO 8601 text.
 * @param units or null
 * @param calendar that of its times, or null
 */
public record Labels(List<String> dimensionNames, Map<String, List<?>> coordinates, String units, String calendar) {
    public static final Labels NONE = new Labels(null, null, null, null);

    public Labels {
        // List.copyOf takes no nulls.
        dimensionNames = dimensionNames == null ? List.of() : dimensionNames.stream().toList();
        var copies = new LinkedHashMap<String, List<?>>();
        if (coordinates != null) {
            coordinates.forEach((axis, values) -> copies.put(axis, values.stream().toList()));
        }
        coordinates = Collections.unmodifiableMap(copies);
    }

    public static Labels of(String... dimensionNames) {
        return new Labels(Arrays.asList(dimensionNames), null, null, null);
    }

    public Labels withCoordinates(String axis, List<?> values) {
        var all = new LinkedHashMap<>(coordinates);
        all.put(axis, values);
        return new Labels(dimensionNames, all, units, calendar);
    }

    public Labels withUnits(String units) {
        return new Labels(dimensionNames, coordinates, units, calendar);
    }

    public Labels withCalendar(String calendar) {
        return new Labels(dimensionNames, coordinates, units, calendar);
    }
}

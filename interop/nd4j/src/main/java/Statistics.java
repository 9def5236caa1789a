import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.api.ops.DynamicCustomOp;
import org.nd4j.linalg.api.ops.impl.transforms.BinCount;
import org.nd4j.linalg.api.ops.impl.transforms.Histogram;
import org.nd4j.linalg.api.ops.impl.transforms.HistogramFixedWidth;
import org.nd4j.linalg.api.ops.impl.transforms.custom.TopK;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.factory.ops.NDBase;
import org.nd4j.linalg.ops.transforms.Transforms;
import org.nd4j.shade.jackson.databind.JsonNode;

/** Order, counts, scans, groups and distances. ND4J offers most of them as methods, and some as nothing else. */
record Statistics(JsonNode request, INDArray x, INDArray y, int[] dimensions) {
    private static final NDBase BASE = new NDBase();

    INDArray result() {
        int groups = request.path("groups").asInt();
        return switch (request.get("op").asText()) {
            case "top_k" -> best()[0];
            case "arg_top_k" -> best()[1];
            case "percentile" -> dimensions.length == 0
                    ? scalar(x.percentileNumber(request.get("q").asDouble()))
                    : x.percentile(request.get("q").asDouble(), dimensions);
            case "median" -> dimensions.length == 0 ? scalar(x.medianNumber()) : x.median(dimensions);
            case "sort" -> Nd4j.sort(x, dimensions[0], !flag("descending"));
            case "argsort" -> Nd4j.sortWithIndices(x, dimensions[0], !flag("descending"))[0];
            case "cumsum" -> BASE.cumsum(x, flag("exclusive"), flag("reverse"), dimensions);
            case "cumprod" -> BASE.cumprod(x, flag("exclusive"), flag("reverse"), dimensions);
            case "histogram" -> histogram(request.get("bins").asInt());
            case "bincount" -> run(new BinCount(), new INDArray[] {x}, groups, groups);
            case "confusion_matrix" -> Nd4j.math().confusionMatrix(x, y, groups);
            case "all_distances" -> distances(request.get("metric").asText());
            case "reduce_sum" -> BASE.unsortedSegmentSum(x, y, groups);
            case "reduce_prod" -> BASE.unsortedSegmentProd(x, y, groups);
            case "reduce_mean" -> BASE.unsortedSegmentMean(x, y, groups);
            case "reduce_max" -> BASE.unsortedSegmentMax(x, y, groups);
            case "reduce_min" -> BASE.unsortedSegmentMin(x, y, groups);
            default -> throw new AssertionError(request);
        };
    }

    /** TopK's constructor drops the k that it is given. */
    private INDArray[] best() {
        TopK op = new TopK();
        op.addInputArgument(x);
        op.addIArgument(request.get("k").asInt());
        op.addBArgument(true); // in order
        return Nd4j.exec(op);
    }

    /** A Number has no dtype, so it gets the one that the same method gives along an axis. */
    private static INDArray scalar(Number number) {
        return Nd4j.scalar(number.floatValue());
    }

    private INDArray histogram(int bins) {
        if (!request.has("range")) {
            return Nd4j.exec(new Histogram(x, bins))[0];
        }
        INDArray range = Nd4j.createFromArray(Oracle.JSON.convertValue(request.get("range"), double[].class));
        return run(new HistogramFixedWidth(), new INDArray[] {x, range.castTo(x.dataType())}, bins);
    }

    private INDArray distances(String metric) {
        return switch (metric) {
            case "euclidean" -> Transforms.allEuclideanDistances(x, y, 1);
            case "manhattan" -> Transforms.allManhattanDistances(x, y, 1);
            case "cosinesimilarity" -> Transforms.allCosineSimilarities(x, y, 1);
            case "cosinedistance" -> Transforms.allCosineDistances(x, y, 1);
            default -> throw new AssertionError(metric);
        };
    }

    /** These classes have no constructor that takes arrays. */
    private static INDArray run(DynamicCustomOp op, INDArray[] inputs, int... arguments) {
        op.addInputArgument(inputs);
        op.addIArgument(arguments);
        return Nd4j.exec(op)[0];
    }

    private boolean flag(String name) {
        return request.path(name).asBoolean();
    }
}

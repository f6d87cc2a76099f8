import com.google.common.hash.BloomFilter;
import com.google.common.hash.Funnel;
import com.google.common.hash.Funnels;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.Function;

/**
 * Guava's side of test_guava.py: FUNNEL FILE CAPACITY writes a filter of the lines on standard input,
 * and FUNNEL FILE prints those that the filter in FILE may hold.
 */
class Guava {
    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "long" -> run(arguments, Funnels.longFunnel(), Long::valueOf);
            case "int" -> run(arguments, Funnels.integerFunnel(), Integer::valueOf);
            default -> run(arguments, Funnels.stringFunnel(StandardCharsets.UTF_8), line -> line);
        }
    }

    static <T> void run(String[] arguments, Funnel<T> funnel, Function<String, T> parse) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines();
        var path = Path.of(arguments[1]);
        if (arguments.length > 2) {
            var filter = BloomFilter.create(funnel, Long.parseLong(arguments[2]), 0.02);
            lines.map(parse).forEach(filter::put);
            try (var file = Files.newOutputStream(path)) {
                filter.writeTo(file);
            }
        } else {
            var filter = BloomFilter.readFrom(Files.newInputStream(path), funnel);
            var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
            lines.filter(line -> filter.mightContain(parse.apply(line))).forEach(out::println);
        }
    }
}

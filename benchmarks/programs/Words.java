import java.util.TreeMap;

/** Run from source, so that the JDK's own compiler is part of the work. */
public class Words {
    public static void main(String[] arguments) {
        var counts = new TreeMap<String, Integer>();
        for (long n = 0; n < 2_000_000; n++)
            counts.merge(Long.toString(n * 7919 % 50_000, 36), 1, Integer::sum);
        System.out.println(counts.size());
    }
}

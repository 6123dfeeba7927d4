public class Chain {
    static volatile long sink;

    static long inner(long n) {
        return n * 31 + sink;
    }

    static long middle(long n) {
        long first = inner(n);
        return first + inner(first + n);
    }

    static void outer() {
        for (int i = 0; i < 1000; i++) {
            sink = middle(i);
        }
    }

    public static void main(String[] arguments) {
        for (long round = 0;; round++) {
            if (round == 30000) {
                System.out.println("ready");
            }
            outer();
        }
    }
}

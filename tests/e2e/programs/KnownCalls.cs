// Spends the given milliseconds of CPU time on each kind of work. Each method lists what it calls.
using System;
using System.Collections.Generic;
using System.Linq.Expressions;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Known;

static unsafe class Calls
{
    static long sum;

    [MethodImpl(NoInlining)]
    static int Leaf(int n)
    {
        for (int i = 0; i < n; i++)
            sum += i * sum + 1;
        return n;
    }

    // Most of its time is in prologues and epilogues.
    [MethodImpl(NoInlining)]
    static int Recurse(int n) => n < 2 ? Leaf(1) + 1 : Recurse(n - 1) + Recurse(n - 2); // calls Leaf Recurse

    [MethodImpl(NoInlining)]
    static int Plain() => Recurse(12) + 1; // calls Recurse

    class Größe<T> : IComparer<T>
    {
        [MethodImpl(NoInlining)]
        public int Compare(T a, T b) => Leaf(300) - 300; // calls Leaf
    }

    [MethodImpl(NoInlining)]
    static int Generics() // calls Compare
    {
        new List<string>(new string[50]).Sort(new Größe<string>());
        new List<long>(new long[50]).Sort(new Größe<long>());
        return 1;
    }

    [DllImport("libc")]
    static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> order);

    [UnmanagedCallersOnly]
    static int Order(int* a, int* b) => Leaf(100) - 100; // calls Leaf

    [MethodImpl(NoInlining)]
    static int ThroughC() // calls Order qsort
    {
        int count = 50 + (int)(sum & 1);
        int* items = stackalloc int[count];
        qsort(items, count, sizeof(int), &Order);
        return 1;
    }

    [MethodImpl(NoInlining)]
    static int Throw() => throw new InvalidOperationException(); // calls Exceptions

    // Its handler runs before the stack is unwound, so it appears below Throw.
    [MethodImpl(NoInlining)]
    static int Exceptions() // calls Throw Leaf
    {
        try { return Throw(); }
        catch (InvalidOperationException) { return Leaf(50000); }
    }

    static object stored;

    [MethodImpl(NoInlining)]
    static int Stores()
    {
        object fresh = new int[1];
        for (int i = 0; i < 5000; i++)
            stored = fresh;
        return 1;
    }

    static Func<int> compiled;

    [MethodImpl(NoInlining)]
    static int Dynamic() // calls Leaf
    {
        Expression<Func<int>> source = () => Leaf(50000) + 1;
        return (compiled ??= source.Compile())() + 1;
    }

    [DllImport("libc")]
    static extern long clock();

    [MethodImpl(NoInlining)]
    static void Repeat(Func<int> work, int milliseconds) // calls Plain Generics ThroughC Exceptions Dynamic Stores clock
    {
        work(); // the first time it is compiled
        for (long end = clock() + 1000 * milliseconds; clock() < end;)
            work();
    }

    [MethodImpl(NoInlining)]
    static void InThread(object milliseconds) // calls Repeat
    {
        Repeat(Plain, (int)milliseconds);
        sum++;
    }

    static void Main(string[] arguments) // calls Repeat
    {
        int milliseconds = int.Parse(arguments[0]);
        foreach (Func<int> work in new Func<int>[] { Plain, Generics, ThroughC, Exceptions, Dynamic, Stores })
            Repeat(work, milliseconds);
        var thread = new Thread(InThread);
        thread.Start(milliseconds);
        thread.Join();
        Console.WriteLine("done");
        Console.ReadLine();
    }
}

import js from '@eslint/js';

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: 'error',
      'max-len': ['error', 110],
      'no-undef': 'off', // tsc knows the browser's names
      'no-var': 'error',
      'prefer-const': 'error',
      'no-restricted-properties': ['error', ...['innerHTML', 'outerHTML', 'insertAdjacentHTML']
        .map((property) => ({ property, message: 'Names must stay text: use element().' }))],
    },
  },
];

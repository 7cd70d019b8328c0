import { defineConfig } from "vite";

export default defineConfig({
  build: {
    // The content security policy allows no data: URLs.
    assetsInlineLimit: 0,
    license: { fileName: "licenses.txt" },
    reportCompressedSize: false,
    // Libraries mark modules with "use client" for frameworks that render on a server.
    rolldownOptions: { onLog: (level, log, show) => log.code !== "MODULE_LEVEL_DIRECTIVE" && show(level, log) },
  },
  server: {
    // For `npm run dev`, beside `sqlflow demo --listen 127.0.0.1:7400`.
    proxy: { "/v1": { target: "https://127.0.0.1:7400", secure: false } },
  },
});

FROM python:3.15.1-slim
COPY . /app
RUN pip install --no-cache-dir /app
USER nobody
CMD ["python", "/app/stack/traffic.py"]
